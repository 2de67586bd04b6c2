"""Questions about how things relate, from captions and from real questions that fit a photo's words."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from derived_questions import COLOURS, Pair, attribute
from lexicon import KINDS, PEOPLE, Lexicon

from capsvl.training.nouns import words_of

DETERMINERS = set("a an the some his her their its two three four several many another this one".split())
PREPOSITIONS = set(
    "on in at near by behind under over above below beside inside next to front top of with down through across "
    "along against into around underneath outside".split()
)
VAGUE = {"person", "people"}


class Phrase(NamedTuple):
    link: list[str]  # the words since the last thing, up to this phrase's determiner
    adjectives: list[str]
    thing: str


def phrases(caption: str, lexicon: Lexicon, vocabulary: set[str]) -> Iterator[Phrase]:
    words, start = words_of(caption), 0
    for end, word in enumerate(words):
        if word in lexicon.nouns and (words[end + 1 :] or [""])[0] not in lexicon.nouns:
            thing = pair if end > start and (pair := f"{words[end - 1]} {word}") in vocabulary else word
            before = words[start : end + 1 - len(thing.split())]
            cut = next((i for i, w in enumerate(before) if w in DETERMINERS), None)
            if cut is None:
                cut = max((i + 1 for i, w in enumerate(before) if w in PREPOSITIONS or w.endswith("ing")), default=0)
            yield Phrase([w for w in before[:cut] if w not in ("is", "are", "that", "while")], before[cut:], thing)
            start = end + 1


def _is_relation(link: Sequence[str]) -> bool:
    rest = link[1:] if link and link[0].endswith(("ing", "ed")) else link
    return 0 < len(link) < 5 and list(link) != ["of"] and PREPOSITIONS.issuperset(rest)


def relation_questions(subject: str, link: str, target: str, lexicon: Lexicon, rng: random.Random) -> Iterator[Pair]:
    """Ask for each end of "subject link target", in one of several ways."""
    if subject in PEOPLE and link == "in" and lexicon.kind(target) == "clothing":
        link = "wearing"
    be = "are" if lexicon.singular(subject) != subject else "is"
    kind, which = lexicon.kind(target), rng.choice(["What kind of", "Which kind of", "What type of", "What"])
    forms = [f"What {be} the {subject} {link}?", f"What's the {subject} {link}?", f"The {subject} {be} {link} what?"]
    if kind in KINDS:
        forms += [f"{which} {kind} {be} the {subject} {link}?", f"What is the {kind} that the {subject} {be} {link}?"]
    elif link in ("on", "in", "at"):
        forms += [f"Where {be} the {subject}?"]
    yield rng.choice(forms), target

    kind, place = lexicon.kind(subject), f"{link} the {target}"
    if subject in PEOPLE:
        forms = [f"Who is {place}?", f"Who's {place}?", f"Who in the photo is {place}?"]
    else:
        forms = [f"What is {place}?", f"What's {place}?"]
    if kind in KINDS:
        forms += [
            f"{which} {kind} is {place}?",
            f"What is the {kind} {place}?",
            f"What is the {kind} that is {place} called?",
        ]
    yield rng.choice(forms), subject


def from_caption(caption: str, lexicon: Lexicon, vocabulary: set[str], rng: random.Random) -> Iterator[Pair]:
    found = list(phrases(caption, lexicon, vocabulary))
    for phrase in found:
        if len(colours := [word for word in phrase.adjectives if word in COLOURS]) == 1:
            yield f"What color is the {phrase.thing}?", colours[0]
            yield attribute(phrase.thing, colours[0], COLOURS, lexicon.kind(phrase.thing), rng)
    for before, phrase in pairwise(found):
        if _is_relation(phrase.link):
            # In "a man in a hat riding a horse", the man rides.
            subject = found[0].thing if phrase.link[0].endswith("ing") else before.thing
            pairs = relation_questions(subject, " ".join(phrase.link), phrase.thing, lexicon, rng)
            yield from (
                (question, answer) for question, answer in pairs if answer not in VAGUE and subject != phrase.thing
            )


class RealPairs:
    """Real questions whose answer is a thing. One is taken to hold of a photo that has every thing in it."""

    def __init__(self, pairs: Sequence[Pair], lexicon: Lexicon) -> None:
        self.pairs = [
            (question, answer, {lexicon.singular(word) for word in lexicon.things(question) + answer.split()})
            for question, answer in pairs
            if answer.split()[-1] in lexicon.nouns and answer not in VAGUE
        ]
        self.used: Counter[str] = Counter()

    def __call__(self, known: set[str], count: int, rng: random.Random) -> list[Pair]:
        """Of those that fit, prefer the ones used least, so that rare answers get their turn."""
        fitting = [(question, answer) for question, answer, needs in self.pairs if needs <= known]
        chosen = sorted(fitting, key=lambda pair: (self.used[pair[1]] + 1) * rng.random())[:count]
        self.used.update(answer for _, answer in chosen)
        return chosen
