"""VQA accuracy, as the evaluation server computes it."""

import re
from collections.abc import Sequence
from functools import lru_cache

MARKS = '!"()+,-/;<=>?@[\\]_`{}'
NUMBERS = {word: str(n) for n, word in enumerate("zero one two three four five six seven eight nine ten".split())}
CONTRACTIONS = (
    "'ow's'at 'twas ain't aren't can't could've couldn't couldn't've didn't doesn't don't hadn't hadn't've hasn't "
    "haven't he'd he'd've he's how'd how'll how's isn't it'd it'd've it'll ma'am might've mightn't mightn't've "
    "must've mustn't needn't not've o'clock oughtn't shan't she'd've should've shouldn't shouldn't've "
    "somebody'd've somebody'll somebody's someone'd someone'd've someone'll someone's something'd something'd've "
    "something'll that's there'd there'd've there're there's they'd they'd've they'll they're they've wasn't "
    "we'd've we've weren't what'll what're what's what've when's where'd where's where've who'd who'd've who'll "
    "who's who've why'll why're why's won't would've wouldn't wouldn't've y'all y'all'd've y'all'll you'd "
    "you'd've you'll you're you've "
).split()
REPLACEMENTS = {
    **{form[:i] + form[i + 1 :]: form for form in CONTRACTIONS for i, letter in enumerate(form) if letter == "'"},
    **NUMBERS,
    "none": "0",
    "somebody'd": "somebodyd",  # the server's table has this one backwards
}


@lru_cache(maxsize=65536)
def normalize_answer(answer: str) -> str:
    """Drop punctuation and articles, write numbers as digits and repair contractions."""
    has_thousands = re.search(r"[0-9],[0-9]", answer)
    marks = {ord(m): "" if has_thousands or f"{m} " in answer or f" {m}" in answer else " " for m in MARKS}
    text = re.sub(r"\.(?![0-9])", "", answer.translate(marks), count=32)
    return " ".join(REPLACEMENTS.get(word, word) for word in text.lower().split() if word not in ("a", "an", "the"))


def soft_score(matches: int, people: int = 10) -> float:
    """The mean, leaving out each person in turn, of a third for each other person who agrees, capped at 1."""
    return (matches * min((matches - 1) / 3, 1) + (people - matches) * min(matches / 3, 1)) / people


def vqa_accuracy(prediction: str, human_answers: Sequence[str]) -> float:
    """One question's score. Like the server, it normalises nothing when everyone gave the same answer."""
    prediction, *answers = (re.sub(r"[\n\t]", " ", text).strip() for text in (prediction, *human_answers))
    if len(set(answers)) > 1:
        prediction, answers = normalize_answer(prediction), [normalize_answer(answer) for answer in answers]
    return soft_score(answers.count(prediction), len(answers))
