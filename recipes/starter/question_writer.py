"""Choose questions that make sense for a photo, given only the words known about it."""

import random
import re
from collections import defaultdict
from collections.abc import Sequence

from lexicon import KIND_OF, KINDS, PEOPLE, Lexicon

SCENE = ["Where is this?", "Which place is it?", "Where was this photo taken?", "What kind of place is this?"]
SUBJECT = ["What is this?", "What is in the picture?", "What is shown in this photo?"]
SURROUNDINGS = ["What is in the background?", "What is on the ground?", "What is in the foreground?"]
ABOUT_PERSON = ["What is the {} wearing?", "What is the {} holding?", "What is the {} doing?"]
NEIGHBOURS = [
    "What is the {} on?",
    "What is on the {}?",
    "What is behind the {}?",
    "What is next to the {}?",
    "What is in front of the {}?",
    "Where is the {}?",
    "What is above the {}?",
    "What is under the {}?",
]
COLOUR = "What color is the {}?"
MATERIAL = "What is the {} made of?"
DOING = "What is the {} doing?"
# The teacher guesses at sides, and rules can write existence questions without it.
NOT_FOR_THE_TEACHER = re.compile(r"\b(is there|are there|do you see|which side|left or|right or)\b", re.IGNORECASE)


class QuestionPool:
    """Real questions about other photos, found again by the things that they mention."""

    def __init__(self, questions: Sequence[str], lexicon: Lexicon) -> None:
        self.lexicon = lexicon
        self.questions = [
            q for q in dict.fromkeys(questions) if len(q.split()) <= 12 and not NOT_FOR_THE_TEACHER.search(q)
        ]
        self.by_thing: dict[str, list[tuple[str, set[str]]]] = defaultdict(list)
        for question in self.questions:
            things = {lexicon.singular(word) for word in lexicon.things(question)}
            for thing in things or {""}:
                self.by_thing[thing].append((question, things))

    def fitting(self, known: set[str], count: int, rng: random.Random) -> list[str]:
        """Questions that mention only known things, spread evenly over those things."""
        groups = [[q for q, needs in self.by_thing[thing] if needs <= known] for thing in ["", *sorted(known)]]
        weights = [1, *(len(group) ** 0.4 for group in groups[1:])]
        return [rng.choice(group) for group in rng.choices(groups, weights, k=count)]

    def reworded(self, things: Sequence[str], rng: random.Random) -> str | None:
        """A question with its things exchanged for this photo's, like for like where the photo allows."""
        question = rng.choice(self.questions)
        known, free = self.lexicon.implied(things), rng.sample(list(things), len(things))
        for word in dict.fromkeys(self.lexicon.things(question)):
            single = self.lexicon.singular(word)
            if single in known:
                free = [thing for thing in free if single not in thing]
                continue
            alike = [t for t in free if (t in PEOPLE) == (single in PEOPLE)]
            if single in KINDS or not alike:
                return None
            alike = [t for t in alike if KIND_OF.get(t) == KIND_OF.get(single)] or alike
            free.remove(alike[0])
            question = re.sub(rf"\b{word}\b", alike[0], question, flags=re.IGNORECASE)
        return question


def opening_questions(things: Sequence[str], rng: random.Random) -> list[str]:
    """Open questions, whose answers name more of what the photo shows. `things` has the likeliest first."""
    questions = [rng.choice(SCENE), rng.choice(SUBJECT + 2 * SURROUNDINGS)]
    people = [thing for thing in things if thing in PEOPLE]
    if people:
        subject = next((p for p in people if p not in ("person", "people", "men", "women", "children")), "person")
        questions += [form.format(subject) for form in ABOUT_PERSON]
        questions += ["Who is in the picture?"] if subject == "person" else []
    for _ in range(8 - len(questions) if things else 0):
        questions.append(rng.choice(NEIGHBOURS).format(rng.choice(things[:5])))
    return list(dict.fromkeys(questions))


def follow_up_questions(things: Sequence[str], gqa: QuestionPool, vqa: QuestionPool, rng: random.Random) -> list[str]:
    """Questions about attributes and relations, mostly in the wording of real ones."""
    known = gqa.lexicon.implied(things)
    objects = [thing for thing in things if thing not in PEOPLE]
    questions = [COLOUR.format(thing) for thing in rng.sample(objects, min(3, len(objects)))]
    solid = [thing for thing in objects if KIND_OF.get(thing) in (None, "furniture")]
    questions += [MATERIAL.format(thing) for thing in rng.sample(solid, min(1, len(solid)))]
    questions += [DOING.format(thing) for thing in objects if KIND_OF.get(thing) == "animal"][:1]
    reworded = [q for _ in range(20) if (q := gqa.reworded(things, rng))]
    questions += reworded[:1] + gqa.fitting(known, 5, rng) + vqa.fitting(known, 3, rng)
    return list(dict.fromkeys(questions))
