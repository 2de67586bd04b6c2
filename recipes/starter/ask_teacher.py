"""Ask BLIP-VQA about each training photo: open questions first, then questions about the things that it named.

Answers are appended to a JSON Lines file, so an interrupted run carries on.
"""

import argparse
import json
import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from inputs import Inputs, add_input_options
from lexicon import Lexicon
from question_writer import QuestionPool, follow_up_questions, opening_questions
from torch.nn.utils.rnn import pad_sequence
from tqdm.auto import tqdm

from capsvl.blip import Blip
from capsvl.data.files import finished_lines
from capsvl.data.photo_ids import PhotoFolder
from capsvl.errors import exit_on_bad_input
from capsvl.hardware import best_device, keep_freed_memory, native_dtype
from capsvl.photos import open_photo

PHOTOS_AT_ONCE = 8


def ask(blip: Blip, photos: torch.Tensor, questions: Sequence[Sequence[str]]) -> list[list[dict[str, Any]]]:
    """Each photo's questions are encoded apart, and all are decoded together."""
    parts = [blip.encode_questions(photo, texts) for photo, texts in zip(photos, questions, strict=True)]
    states, mask = (pad_sequence([row for part in parts for row in part[i]], batch_first=True) for i in range(2))
    answers = iter(blip.decode(states, mask, max_tokens=3))
    return [
        [
            {"question": q, "answer": a.text, "score": a.score, "first_words": a.first_words}
            for q, a in zip(texts, answers, strict=False)
        ]
        for texts in questions
    ]


def first_things(inputs: Inputs, photo: str) -> list[str]:
    """What at least two captions mention, then the object names."""
    counts = Counter(
        word for caption in inputs.captions[photo] for word in dict.fromkeys(inputs.lexicon.things(caption))
    )
    return list(dict.fromkeys([word for word, n in counts.most_common() if n >= 2] + inputs.names[photo]))


def named_things(answers: Sequence[dict[str, Any]], lexicon: Lexicon) -> list[str]:
    sure = [a["answer"] for a in answers if a["score"] > 0.2 and "doing" not in a["question"]]
    return [answer for answer in sure if answer and lexicon.things(answer) == answer.split()]


@torch.inference_mode()
def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_input_options(parser)
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args(argv)
    inputs, locate = Inputs(args.data_dir, args.gqa_questions, args.vqa_questions), PhotoFolder.of(args.data_dir)
    pools = [QuestionPool([question for question, _ in inputs.real[name]], inputs.lexicon) for name in ("gqa", "vqa")]
    todo = sorted(inputs.names.keys() - {record["image"] for record in finished_lines(args.output)})

    keep_freed_memory()
    blip = Blip(size=224, dtype=native_dtype(best_device()), device=best_device())
    for start in tqdm(range(0, len(todo), PHOTOS_AT_ONCE), unit="batch"):
        names = todo[start : start + PHOTOS_AT_ONCE]
        photos, rngs = blip.encode_photos([open_photo(locate(name)) for name in names]), list(map(random.Random, names))
        things = [first_things(inputs, name) for name in names]
        opening = ask(blip, photos, list(map(opening_questions, things, rngs)))
        things = [
            list(dict.fromkeys(t + named_things(a, inputs.lexicon))) for t, a in zip(things, opening, strict=True)
        ]
        later = ask(blip, photos, [follow_up_questions(t, *pools, rng) for t, rng in zip(things, rngs, strict=True)])
        with args.output.open("a", encoding="utf-8") as file:
            for name, found, first, second in zip(names, things, opening, later, strict=True):
                file.write(json.dumps({"image": name, "things": found, "answers": first + second}) + "\n")


if __name__ == "__main__":
    with exit_on_bad_input():
        main()
