"""From the teacher's answers, write the starter's two generated training files, in LXMERT's pretraining layout.

In `model_labelled.json`, each photo has the teacher's questions with soft labels, questions derived from them by
rule, and one "caption" that lists the words known about it, for word evidence to learn from. `relations.json` has
questions about how things relate, which the teacher answers badly.
"""

import argparse
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import derived_questions as derive
from caption_questions import VAGUE, RealPairs, from_caption
from inputs import Inputs, add_input_options
from lexicon import KINDS, PEOPLE
from question_writer import QuestionPool

from capsvl.data.files import json_lines, write_json
from capsvl.errors import exit_on_bad_input
from capsvl.training.nouns import words_of

LEADING = re.compile(r"^(on|in|at|inside|under|behind|above|next to|near|by) (top of |front of )?(?=\w)")
LEADING_COLOUR = re.compile(rf"^({'|'.join(derive.COLOURS)}) ")
NO_ANSWER = {"nothing", "no one", "nobody", "none", "unknown", "clothes", "it isn ' t", "not sure"}
SURE, LIKELY = 0.3, 0.15


def soft_label(item: dict[str, Any], vocabulary: set[str], nouns: set[str]) -> dict[str, float]:
    """The teacher's answer without its preposition or a thing's colour, and the one-word answers it nearly gave."""
    (_, weight), *others = item["first_words"].items()
    parts = LEADING.sub("", item["answer"]).split(" and ")
    is_thing = parts[-1].rsplit(" ", 1)[-1] in nouns and parts[-1] not in derive.COLOURS
    if is_thing:  # then a first word such as "red" only began another answer
        parts = [LEADING_COLOUR.sub("", part) for part in parts if part not in derive.COLOURS]
        others = [(word, p) for word, p in others if word in nouns and word not in derive.COLOURS and len(word) > 1]
    parts = [part if part in vocabulary else part.rsplit(" ", 1)[-1] for part in parts]
    if weight < LIKELY or item["answer"] in NO_ANSWER or not vocabulary.issuperset(parts):
        return {}
    label = {word: p for word, p in others if word in vocabulary and p >= 0.04 and not LEADING.match(f"{word} x")}
    return label | {part: round(weight / len(parts), 3) for part in parts}


class Writer:
    def __init__(self, inputs: Inputs, teacher: list[dict[str, Any]], vocabulary: set[str]) -> None:
        self.inputs, self.lexicon = inputs, inputs.lexicon
        said = Counter(LEADING.sub("", item["answer"]) for record in teacher for item in record["answers"])
        common = {answer for answer, n in said.items() if n >= 12 and re.fullmatch(r"(?!not? )\w+( \w+)?", answer)}
        self.vocabulary = (vocabulary | common) - NO_ANSWER - {"a", "the", "not", "it", "stop"}
        self.all_things = [thing for record in teacher for thing in record["things"]]
        self.real_pairs = RealPairs(inputs.real["gqa"], self.lexicon)
        by_kind = defaultdict(list)
        for question, answer in inputs.real["gqa"]:
            words = words_of(question)
            kind = "who" if words[0] == "who" and answer in PEOPLE else self.lexicon.kind(answer)
            if (kind == "who" or (kind in KINDS and kind in words)) and "or" not in words:
                by_kind[kind].append(question)
        self.pools = {kind: QuestionPool(questions, self.lexicon) for kind, questions in by_kind.items()}

    def __call__(self, record: dict[str, Any]) -> dict[str, Any]:
        photo, lexicon = record["image"], self.lexicon
        labels = {item["question"]: soft_label(item, self.vocabulary, lexicon.nouns) for item in record["answers"]}
        labels = {question: label for question, label in labels.items() if label}
        best = {question: max(label, key=label.__getitem__) for question, label in labels.items()}
        things = [thing for thing in record["things"] if thing.split()[-1] in lexicon.nouns]
        derived = dict(self._derived(photo, things, {q: a for q, a in best.items() if labels[q][a] >= SURE / 1.5}))

        words = lexicon.implied(things) | set(self.inputs.names[photo])
        for question, label in labels.items():
            if best[question] not in ("yes", "no") and " or " not in question:
                words |= {a for a, p in label.items() if p >= (LIKELY / 2 if "wearing?" in question else SURE)}
        words |= lexicon.implied(
            word for word in words if word in lexicon.nouns and word not in ("dog", "bear", "orange")
        )
        labels |= {question: {answer: 1.0} for question, answer in derived.items() if answer in self.vocabulary}
        labels = {q: label for q, label in labels.items() if not (q.startswith("Who") and VAGUE.issuperset(label))}
        labels = {q: label for q, label in labels.items() if not self._turns_on_a_side(q)}
        return {
            "img_id": photo,
            "sentf": {"words": [", ".join(sorted(words))], "questions": list(labels)},
            "labelf": {"questions": list(labels.values())},
        }

    def relations(self, record: dict[str, Any]) -> dict[str, Any]:
        """Take the record that a call made, and write questions from the photo's captions and words."""
        photo, lexicon = record["img_id"], self.lexicon
        rng, captions = random.Random(photo), self.inputs.captions[photo]
        pairs = [pair for caption in captions for pair in from_caption(caption, lexicon, self.vocabulary, rng)]
        pairs += self.real_pairs(lexicon.implied(lexicon.things(" ".join(record["sentf"]["words"] + captions))), 4, rng)
        pairs = [(question, answer) for question, answer in dict.fromkeys(pairs) if answer in self.vocabulary]
        pairs = [(question, answer) for question, answer in pairs if not self._turns_on_a_side(question)]
        return {
            "img_id": photo,
            "sentf": {"questions": [question for question, _ in pairs]},
            "labelf": {"questions": [{answer: 1.0} for _, answer in pairs]},
        }

    def _turns_on_a_side(self, question: str) -> bool:
        """As "What is left of the dog?" does. The teacher cannot tell, so side_questions.py writes those."""
        asked = re.match(r"(Wh.*?)\b(left|right) of\b", question)
        return bool(asked) and set(self.lexicon.things(asked[1])) <= {*KINDS, "item", "piece", "name", "object"}

    def _derived(self, photo: str, things: list[str], answers: dict[str, str]) -> Iterator[derive.Pair]:
        rng, lexicon = random.Random(photo), self.lexicon
        if not things:
            return
        person = next((thing for thing in things if thing in PEOPLE - {"person", "people"}), None)
        mentioned = [*things, *answers.values(), *lexicon.things(" ".join(self.inputs.captions[photo]))]
        known = lexicon.implied(mentioned)
        absent = [t for t in rng.choices(self.all_things, k=40) if lexicon.singular(t.split()[-1]) not in known]
        if absent:
            yield from derive.existence(things, absent, rng)
        pairs = (derive.from_answer(q, a, person or "person", lexicon, rng) for q, a in answers.items())
        yield from filter(None, pairs)
        yield from derive.from_sides(self.inputs.sides(photo), rng)
        yield from derive.about_kinds(things, person, self.pools, lexicon, rng)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_input_options(parser)
    parser.add_argument("--teacher", type=Path, required=True, help="the output of ask_teacher.py")
    parser.add_argument("--output_dir", type=Path, required=True)
    args = parser.parse_args(argv)
    inputs, teacher = Inputs(args.data_dir, args.gqa_questions, args.vqa_questions), list(json_lines(args.teacher))
    vocabulary = {answer for _, answer in inputs.real["gqa"]} | {n for names in inputs.names.values() for n in names}
    vocabulary |= {answer for answer, n in Counter(a for _, a in inputs.real["vqa"]).items() if n >= 3}
    writer = Writer(inputs, teacher, vocabulary)
    labelled = list(map(writer, teacher))
    for name, records in (("relations", list(map(writer.relations, labelled))), ("model_labelled", labelled)):
        write_json(args.output_dir / f"{name}.json", records, indent=None)
        print(f"{name}.json: {sum(len(r['sentf']['questions']) for r in records):,} questions")


if __name__ == "__main__":
    with exit_on_bad_input():
        main()
