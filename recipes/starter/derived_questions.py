"""Turn what is known about a photo into more questions, which need no teacher."""

import random
import re
from collections.abc import Iterator, Sequence

from lexicon import KINDS, PEOPLE, Lexicon
from question_writer import QuestionPool

Pair = tuple[str, str]

COLOURS = "white black red blue green yellow brown gray pink purple orange silver".split()
MATERIALS = "wood metal plastic glass concrete brick leather ceramic".split()
HERE = ["", "", " in the picture", " in this photo", " in the image", " in this scene", " here"]
EXISTS = ["Is there {a}{here}?", "Are there any {s}{here}?", "Do you see {a}{here}?", "Are there {s}{here}?"]
EITHER = ["Is there {a} or {b}{here}?", "Are there either {s} or {t}{here}?", "Do you see any {s} or {t}{here}?"]
BOTH = ["Are there both {a} and {b}{here}?", "Do you see both {s} and {t}{here}?"]
RELATIONS = ["near", "next to", "behind", "in front of", "on", "by"]
# A question that the teacher answered, and ways to turn the answer into the question: {x} was asked, {y} answered.
INVERSES = {
    "What is the (.+) wearing": ["Who is wearing the {y}?", "Who wears a {y}?", "Who is wearing a {y}?"],
    "What is the (.+) holding": ["Who is holding the {y}?", "Who holds the {y}?", "Who is using the {y}?"],
    "What is the (.+) doing": ["Who is {y}?"],
    "What is the (.+) on": ["What is on the {y}?", "What's on top of the {y}?"],
    "What is on the (.+)": ["What is the {y} on?", "Where is the {y}?"],
    "What is behind the (.+)": ["What is in front of the {y}?"],
    "What is in front of the (.+)": ["What is behind the {y}?"],
    "What is next to the (.+)": ["What is near the {y}?", "What is beside the {y}?"],
}


def with_article(thing: str) -> str:
    return thing if re.search(r"[^su]s$|^people$", thing) else f"{'an' if thing[0] in 'aeiou' else 'a'} {thing}"


def plural(thing: str) -> str:
    irregular = {"person": "people", "people": "people", "man": "men", "woman": "women", "child": "children"}
    return irregular.get(thing) or (
        thing + "es" if thing.endswith(("ch", "sh", "us", "ss")) else thing.rstrip("s") + "s"
    )


def yes_if(truth: bool) -> str:
    return "yes" if truth else "no"


def existence(things: Sequence[str], absent: Sequence[str], rng: random.Random) -> Iterator[Pair]:
    """Each form's chance of naming a present thing makes its answers half yes."""
    for forms, chance, combine in (
        (EXISTS, 0.5, None),
        (EXISTS, 0.5, None),
        rng.choice([(EITHER, 0.29, any), (BOTH, 0.71, all)]),
    ):
        truths = [rng.random() < chance for _ in range(2)]
        x, y = (rng.choice(things if truth else absent) for truth in truths)
        words = {"a": with_article(x), "b": with_article(y), "s": plural(x), "t": plural(y), "here": rng.choice(HERE)}
        yield rng.choice(forms).format(**words), yes_if(combine(truths) if combine else truths[0])


def attribute(thing: str, value: str, values: Sequence[str], kind: str | None, rng: random.Random) -> Pair:
    other = rng.choice([v for v in values if v != value])
    first, second = rng.sample([value, other], 2)
    made = "made of " if values is MATERIALS else ""
    name = "material" if made else "color"
    return rng.choice(
        [
            (f"Is the {thing} {made}{first}?", yes_if(first == value)),
            (f"Does the {thing} {rng.choice(['look', 'appear to be'])} {made}{first}?", yes_if(first == value)),
            (f"Is there {with_article(f'{first} {thing}')}{rng.choice(HERE)}?", yes_if(first == value)),
            (f"Is the {thing} {made}{first} or {second}?", value),
            (f"Which {name} is the {thing}, {first} or {second}?", value),
            (f"What is the {name} of the {thing}?", value),
            (f"Which kind of {kind} is {made}{value}?" if kind else f"What is {made}{value}?", thing),
        ]
    )


def from_answer(question: str, answer: str, person: str, lexicon: Lexicon, rng: random.Random) -> Pair | None:
    for pattern, values in (("What color is the (.+)", COLOURS), ("What is the (.+) made of", MATERIALS)):
        if (match := re.fullmatch(pattern + r"\?", question)) and answer in values and len(match[1].split()) < 3:
            return attribute(match[1], answer, values, lexicon.kind(match[1]), rng)
    for pattern, forms in INVERSES.items():
        if match := re.fullmatch(pattern + r"\?", question):
            asked = person if match[1] == "person" else match[1]
            fits = answer.split()[0].endswith("ing") if "doing" in pattern else answer.split()[-1] in lexicon.nouns
            if fits and asked.split()[-1] in lexicon.nouns and (asked in PEOPLE or "Who" not in forms[0]):
                return rng.choice(forms).format(y=answer), asked
    return None


def from_sides(sides: dict[str, str], rng: random.Random) -> Iterator[Pair]:
    """`sides` gives "left" or "right" for some things."""
    for thing, side in sides.items():
        guess = rng.choice(["left", "right"])
        forms = [
            (f"Is the {thing} on the {guess}{rng.choice(['', ' side', ' of the image'])}?", yes_if(guess == side)),
            (f"Is the {thing} on the left or on the right?", side),
            (f"Which side of the picture is the {thing} on?", side),
        ]
        for other in (other for other in sides if sides[other] != side):
            forms += 2 * [
                (f"Is the {thing} to the left or to the right of the {other}?", side),
                (f"Is the {thing} to the {guess} of the {other}?", yes_if(guess == side)),
            ]
        yield rng.choice(forms)


def about_kinds(
    things: Sequence[str], person: str | None, pools: dict[str, QuestionPool], lexicon: Lexicon, rng: random.Random
) -> Iterator[Pair]:
    """Ask for the first thing of each kind. `pools` has real questions that ask for a kind, or for "who"."""
    firsts = {lexicon.kind(thing): thing for thing in reversed(things)} | ({"who": person} if person else {})
    for kind, thing in firsts.items():
        if kind in pools and (question := pools[kind].reworded(things, rng)) and thing not in question:
            yield question, thing
        others = [other for other in things if lexicon.kind(other) != kind]
        if kind in KINDS and others:
            rival = rng.choice([word for word in KINDS[kind].split() if word not in lexicon.implied(things)] or ["box"])
            first, second = map(with_article, rng.sample([thing, rival], 2))
            place = f"{rng.choice(RELATIONS)} the {rng.choice(others)}"
            forms = [f"What kind of {kind} is {place}?", f"What is the {kind} {place}?", f"What {kind} is this?"]
            yield rng.choice([*forms, f"Which kind of {kind} is this, {first} or {second}?"]), thing
