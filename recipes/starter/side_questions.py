"""Write questions about left and right, from where a trained model's own word evidence finds each photo's things.

The teacher cannot tell sides, and captions seldom give them. The output, in LXMERT's layout, is text like the rest.
"""

import argparse
import random
from collections.abc import Iterator
from itertools import combinations

import torch
from caption_questions import VAGUE, relation_questions
from derived_questions import Pair, from_sides, yes_if
from inputs import Inputs, add_input_options
from lexicon import Lexicon
from tqdm.auto import tqdm

from capsvl.data.feature_cache import FeatureCache, stack_features
from capsvl.data.files import json_items, write_json
from capsvl.data.photo_ids import PhotoFolder
from capsvl.errors import exit_on_bad_input
from capsvl.evidence_maps import LEVEL, presence
from capsvl.predictor import Predictor

LARGEST_AREA = 0.3
MOST_OVERLAP = 0.15
PAIRS_A_PHOTO = 4


@torch.no_grad()
def columns_of(things: list[str], features: torch.Tensor, predictor: Predictor) -> dict[str, torch.Tensor]:
    """Each compact, clearly seen thing's share in each column of the grid."""
    evidence, device = predictor.model.capsvl.evidence, predictor.model.device
    ids = predictor.processor.tokenizer(things, add_special_tokens=False, padding=True, return_tensors="pt").input_ids
    photos = evidence.photos(features.to(device).float(), torch.zeros(1, dtype=torch.long, device=device))
    scores = photos.scores(evidence.words(evidence.last_word_vectors(ids.to(device))[None]))
    inside = (photos.maps(scores)[0] > LEVEL).float().cpu()
    shares = torch.nn.functional.normalize(inside.unflatten(-1, photos.grid).sum(1), p=1)
    is_clear = (presence(scores)[0].cpu() > -2) & (inside.mean(-1) < LARGEST_AREA)
    return {thing: share for thing, share, clear in zip(things, shares, is_clear, strict=True) if clear}


def questions(columns: dict[str, torch.Tensor], lexicon: Lexicon, rng: random.Random) -> Iterator[Pair]:
    pairs = []
    for a, b in combinations(rng.sample(list(columns), len(columns)), 2):
        a_is_left = float((columns[b] * (columns[a].cumsum(0) - columns[a] / 2)).sum())
        if min(a_is_left, 1 - a_is_left) < MOST_OVERLAP:
            pairs.append((a, b, "left" if a_is_left > 0.5 else "right"))
    for a, b, side in rng.sample(pairs, min(PAIRS_A_PHOTO, len(pairs))):
        link = rng.choice(["to the {} of", "to the {} of", "to the {} of", "on the {} side of"]).format(side)
        about_b, about_a = relation_questions(a, link, b, lexicon, rng)
        yield about_a
        guess = rng.choice(["left", "right"])
        yield rng.choice(
            [
                about_b,
                (f"Is the {a} to the {guess} of the {b}?", yes_if(guess == side)),
                (f"Is the {a} to the left or to the right of the {b}?", side),
            ]
        )
    on_left = {thing: float(share[: len(share) // 2].sum()) for thing, share in columns.items()}
    sides = [(t, "left" if p > 0.5 else "right") for t, p in on_left.items() if min(p, 1 - p) < MOST_OVERLAP]
    yield from from_sides(dict(rng.sample(sides, min(1, len(sides)))), rng)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_input_options(parser)
    parser.add_argument("--model", required=True, help="the first phase's checkpoint")
    args = parser.parse_args(argv)
    inputs, predictor = Inputs(args.data_dir, args.gqa_questions, args.vqa_questions), Predictor.load(args.model)
    lexicon, known = inputs.lexicon, predictor.model.config.label2id
    words = {r["img_id"]: r["sentf"]["words"][0] for _, r in json_items(args.data_dir / "model_labelled.json")}
    features = FeatureCache(predictor.processor.image_processor, list(map(PhotoFolder.of(args.data_dir), words)))
    records = []
    for number, (photo, listed) in enumerate(tqdm(words.items(), "Sides", unit="photo")):
        things = sorted({*listed.split(", "), *lexicon.things(" ".join(inputs.captions[photo]))})
        things = [thing for thing in things if thing in known and thing.split()[-1] in lexicon.nouns]
        columns = columns_of(things, stack_features(features, [number]), predictor) if things else {}
        pairs = {q: a for q, a in questions(columns, lexicon, random.Random(photo)) if a not in VAGUE}
        labels = [{answer: 1.0} for answer in pairs.values()]
        records.append({"img_id": photo, "sentf": {"questions": list(pairs)}, "labelf": {"questions": labels}})
    write_json(args.data_dir / "sides.json", records, indent=None)
    print(f"sides.json: {sum(len(record['sentf']['questions']) for record in records):,} questions")


if __name__ == "__main__":
    with exit_on_bad_input():
        main()
