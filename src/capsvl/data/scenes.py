"""Generated scenes of coloured shapes, laid out as GQA, VQA v2 and COCO's captions ship."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

from .files import write_json
from .photo_ids import coco_name

WIDTH, HEIGHT = 240, 180
SHAPES = ("circle", "square", "triangle", "cross")
COLOURS = {"red": "#d62728", "green": "#2ca02c", "blue": "#1f4fd6", "yellow": "#f2d411", "black": "#151515"}


def _draw(objects: dict[str, Any], rng: random.Random) -> Image.Image:
    photo = Image.new("RGB", (WIDTH, HEIGHT), tuple(rng.randint(195, 235) for _ in range(3)))
    pen = ImageDraw.Draw(photo)
    for o in objects.values():
        x, y, side, fill = o["x"], o["y"], o["w"] - 1, COLOURS[o["attributes"][0]]
        if o["name"] == "triangle":
            pen.polygon([(x, y + side), (x + side, y + side), (x + side / 2, y)], fill)
        elif o["name"] == "cross":
            pen.rectangle((x, y + side / 3, x + side, y + 2 * side / 3), fill)
            pen.rectangle((x + side / 3, y, x + 2 * side / 3, y + side), fill)
        else:
            (pen.ellipse if o["name"] == "circle" else pen.rectangle)((x, y, x + side, y + side), fill)
    return photo


def _objects(number: int, rng: random.Random) -> dict[str, Any]:
    """Two or three shapes that differ in kind and colour, each in its own quarter."""
    count, objects = rng.choice((2, 3)), {}
    for shape, colour, quarter in zip(*(rng.sample(list(x), count) for x in (SHAPES, COLOURS, range(4))), strict=True):
        side = rng.randint(48, 76)
        x = quarter % 2 * WIDTH // 2 + rng.randint(4, WIDTH // 2 - side - 4)
        y = quarter // 2 * HEIGHT // 2 + rng.randint(4, HEIGHT // 2 - side - 4)
        objects[f"{number}{quarter}"] = {"name": shape, "attributes": [colour], "x": x, "y": y, "w": side, "h": side}
    return objects


def _questions(objects: dict[str, Any], rng: random.Random) -> Iterator[tuple[str, str, str, str, dict[str, Any]]]:
    """Question, answer, structural type, semantic type and annotations."""
    for name, o in objects.items():
        shape, colour, asked = o["name"], o["attributes"][0], {"question": {"0": name}}
        yield f"What color is the {shape}?", colour, "query", "attr", asked
        yield f"Which shape is {colour}?", shape, "query", "cat", {"answer": {"0": name}}
        yield f"On which side is the {shape}?", "left" if o["x"] < WIDTH // 2 else "right", "query", "attr", asked
    name = rng.choice(list(objects))
    absent = rng.choice([shape for shape in SHAPES if all(o["name"] != shape for o in objects.values())])
    yield f"Is there a {objects[name]['name']}?", "yes", "verify", "obj", {"question": {"0": name}}
    yield f"Is there a {absent}?", "no", "verify", "obj", {}


def _write_split(folder: Path, split: str, numbers: range, seed: int) -> None:
    gqa, graphs, questions, annotations, images, captions = {}, {}, [], [], [], []
    for number in numbers:
        rng, photo = random.Random(f"{seed} {number}"), coco_name(number)
        objects = _objects(number, rng)
        _draw(objects, rng).save(folder / "images" / f"{photo}.jpg", quality=92)
        graphs[photo] = {"width": WIDTH, "height": HEIGHT, "objects": objects}
        images.append({"id": number, "file_name": f"{photo}.jpg"})
        for name, o in objects.items():
            text = f"A {o['attributes'][0]} {o['name']} on the {'left' if o['x'] < WIDTH // 2 else 'right'}."
            captions.append({"id": int(name), "image_id": number, "caption": text})
        for index, (text, answer, structural, semantic, pointers) in enumerate(_questions(objects, rng)):
            gqa[f"{number:06d}{index:02d}"] = {
                "imageId": photo,
                "question": text,
                "answer": answer,
                "isBalanced": True,
                "types": {"structural": structural, "semantic": semantic},
                "annotations": {"question": {}, "answer": {}, "fullAnswer": {}} | pointers,
            }
            ids = {"question_id": 100 * number + index, "image_id": number}
            questions.append(ids | {"question": text})
            answer_type = "yes/no" if structural == "verify" else "other"
            annotations.append(ids | {"answer_type": answer_type, "answers": [{"answer": answer}] * 10})
    files: dict[str, Any] = {f"{split}_balanced_questions.json": gqa}
    if split != "testdev":
        files[f"v2_OpenEnded_mscoco_{split}2014_questions.json"] = {"questions": questions}
        files[f"v2_mscoco_{split}2014_annotations.json"] = {"annotations": annotations}
        files[f"captions_{split}2014.json"] = {"images": images, "annotations": captions}
    if split == "val":
        files["val_sceneGraphs.json"] = graphs
    for name, content in files.items():
        write_json(folder / name, content, indent=None)


def generate_scenes(folder: Path, photos: int = 500, seed: int = 0) -> Path:
    """Write `photos` training scenes, with a fifth as many for `val` and a tenth for `testdev`."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    first = 1
    for split, count in (("train", photos), ("val", max(photos // 5, 2)), ("testdev", max(photos // 10, 2))):
        _write_split(folder, split, range(first, first + count), seed)
        first += count
    return folder
