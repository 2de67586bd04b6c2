"""The whole of `build.sh`, from files in COCO's own layout, on generated scenes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, read_json, write_json

from capsvl import CapsVLForQuestionAnswering


def instances(graphs):
    shapes = sorted({o["name"] for graph in graphs.values() for o in graph["objects"].values()})
    return {
        "categories": [{"id": i, "name": name, "supercategory": "shape"} for i, name in enumerate(shapes)],
        "images": [{"id": int(p), "file_name": f"{p}.jpg", "width": 240, "height": 180} for p in graphs],
        "annotations": [
            {
                "id": int(i),
                "image_id": int(p),
                "category_id": shapes.index(o["name"]),
                "iscrowd": 0,
                "bbox": [o[k] for k in "xywh"],
            }
            for p, graph in graphs.items()
            for i, o in graph["objects"].items()
        ],
    }


@pytest.mark.slow
def test_the_recipe_rebuilds_a_checkpoint(scenes, tiny_flags, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data", ignore=shutil.ignore_patterns("*_balanced_*", "*sceneGraphs*"))
    graphs = list(read_json(scenes / "val_sceneGraphs.json").items())
    write_json(data / "instances_train2014.json", instances(dict(graphs[:3])))
    write_json(data / "instances_val2014.json", instances(dict(graphs[3:])))
    wording = [scenes / "train_balanced_questions.json", scenes / "v2_OpenEnded_mscoco_train2014_questions.json"]
    command = [
        "bash",
        ROOT / "recipes/starter/build.sh",
        data,
        *wording,
        tmp_path / "out",
        *tiny_flags,
        "--max_steps",
        "2",
    ]
    subprocess.run(
        command, check=True, env=os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    )

    assert not (data / "train_sceneGraphs.json").exists()
    photo, graph = graphs[0]
    sides = {
        q["question"]: q["answer"]
        for q in read_json(data / "train_balanced_questions.json").values()
        if q["imageId"] == photo
    }
    for o in graph["objects"].values():
        assert sides[f"On which side is the {o['name']}?"] == ("left" if o["x"] < 120 else "right")
    labelled = read_json(data / "model_labelled.json")
    assert len(labelled) == 3 and all(len(record["sentf"]["questions"]) > 5 for record in labelled)
    assert "yes" in CapsVLForQuestionAnswering.from_pretrained(tmp_path / "out/starter").config.label2id
