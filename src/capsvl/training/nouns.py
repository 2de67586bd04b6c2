"""Which English words name things, judged from how questions and captions use them."""

import re
from collections import Counter
from collections.abc import Iterable

FUNCTION_WORDS = set(
    "a an the this that these those any some each both either all no not yes none nothing and or but of in on at to "
    "by for from with without into onto over under above below behind near next beside between around through up down "
    "is are was were be been do does did has have had can could would will there here it its he she they his her their "
    "him them you your i we who what which where when why how many much s t see shown called made".split()
)
# These stand where nouns stand, but are about the photo, or are an attribute's name or value.
NOT_THINGS = set(
    "picture photo photograph image scene shot left right side top bottom middle center centre front back background "
    "foreground color colour kind type sort name material shape size same other one two three four five part half "
    "piece item article object thing place weather day time number group couple bunch lot pair view close edge end "
    "corner distance air way area gender species pattern white black red blue green yellow brown gray grey pink purple "
    "tan beige silver gold dark bright small large big little tall short long young old open empty wooden".split()
)
NOT_THINGS |= {f"{word}s" for word in NOT_THINGS - {"short"}} | FUNCTION_WORDS
IRREGULAR = {"men": "man", "women": "woman", "people": "person", "children": "child", "shelves": "shelf"}
IRREGULAR |= {"knives": "knife", "mice": "mouse", "leaves": "leaf", "feet": "foot", "teeth": "tooth"}
ONLY_PLURAL = {"glasses", "shorts", "jeans", "pants", "scissors"}

_AFTER = r"(?= (?:is|are|in|on|of|to|that|with|made|have)\b|\s*(?:[?.]|$))"
ALONE = re.compile(rf"\b(?:the|an?|any|some|his|her|many) ([a-z]+){_AFTER}")
# "The shirt red?" is no noun phrase, so after "the" a second word counts only if the sentence goes on.
SECOND = re.compile(rf"\b(?:(?:an?|any|many) [a-z]+|the [a-z]+(?= [a-z]+ (?:is|are)\b)) ([a-z]+){_AFTER}")


def words_of(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


class Nouns:
    """Nouns are the words that often end a phrase that a determiner opens."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.uses: Counter[str] = Counter()
        self.in_sentences: Counter[str] = Counter()
        self.alone: Counter[str] = Counter()
        self.second: Counter[str] = Counter()
        for text in map(str.lower, texts):
            words = words_of(text)
            self.uses.update(words)
            if not FUNCTION_WORDS.isdisjoint(words):  # a bare answer or a list of tags says nothing about grammar
                self.in_sentences.update(words)
            self.alone.update(ALONE.findall(text))
            self.second.update(SECOND.findall(text))

    def is_thing(self, word: str) -> bool | None:
        """`None` if the texts do not settle it."""
        if word in NOT_THINGS or not word.isalpha():
            return False
        forms = {word, self.singular(word), f"{word}s"}
        alone, second, uses = (
            sum(counts[form] for form in forms) for counts in (self.alone, self.second, self.in_sentences)
        )
        ends = alone if word.endswith(("ing", "ed")) else alone + second
        if ends >= max(2, 0.08 * uses):
            return True
        return False if uses >= 15 and ends <= 0.03 * uses else None

    def singular(self, word: str) -> str:
        is_plural = word.endswith("s") and not word.endswith(("ss", "us")) and word not in ONLY_PLURAL
        stems = (word[:-1], word.removesuffix("es"), word.removesuffix("ies") + "y") if is_plural else ()
        known = (stem for stem in stems if stem != word and len(stem) > 2 and self.uses[stem] > self.uses[word] / 20)
        return IRREGULAR.get(word) or next(known, word)
