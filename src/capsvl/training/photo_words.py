"""Which words each training photo has, by its own text: the only supervision that word evidence gets."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from scipy.sparse import coo_array

from ..base import DENIALS
from .corpus import Corpus
from .nouns import FUNCTION_WORDS, Nouns, words_of

MOST_WORDS = 8000
LEAST_PHOTOS = 3
TEXTS_FOR_NOUNS = 500_000
SAMPLED_WORDS = 400


def asserted_text(row: dict[str, Any], photo_has_captions: bool) -> str:
    """The part of a row that can be taken as true of its photo.

    A question presupposes its words, unless it offers a choice or is answered in the negative. That is weaker
    than a caption, so it counts only for photos that have none.
    """
    if not row["is_question"]:
        return row["text"]
    if photo_has_captions or not row["answers"] or row["answers"][0].lower() in DENIALS:
        return ""
    return row["answers"][0] + ("" if " or " in row["text"].lower() else f" {row['text']}")


def _rows(corpus: Corpus, *columns: str) -> Iterator[dict[str, Any]]:
    return (row for part in corpus.scan(*columns) for row in part.to_pylist())


def nouns_of(*corpora: Corpus) -> Nouns:
    samples = (corpus.where(np.arange(0, len(corpus), len(corpus) // TEXTS_FOR_NOUNS + 1)) for corpus in corpora)
    rows = (row for sample in samples for row in _rows(sample, "text", "answers"))
    return Nouns(text for row in rows for text in [row["text"], *row["answers"][:1]])


class PhotoWords:
    """A vocabulary, which of its words each image has, and which of them name things."""

    def __init__(self, corpus: Corpus, tokenizer: Any) -> None:
        nouns = nouns_of(corpus)
        self.words = [word for word, _ in nouns.uses.most_common(MOST_WORDS)]
        self.token_ids = tokenizer(self.words, add_special_tokens=False, padding=True, return_tensors="pt").input_ids
        self.things = np.array([{True: 1.0, False: 0.0, None: -1.0}[nouns.is_thing(word)] for word in self.words])

        # "Dogs" and "dog" share their photos, by sharing a column.
        stems, self.column = np.unique([nouns.singular(word) for word in self.words], return_inverse=True)
        self.table = self._table(corpus, dict(zip(self.words, self.column.tolist(), strict=True)), len(stems))
        photos = self.table.sum(axis=0)[self.column]
        self.is_learned = (photos >= LEAST_PHOTOS) & np.array([word not in FUNCTION_WORDS for word in self.words])
        self.chance = np.array([nouns.uses[word] for word in self.words]) ** 0.5
        self.chance /= self.chance.sum()

    @staticmethod
    def _table(corpus: Corpus, column_of: dict[str, int], columns: int) -> Any:
        images = corpus.image_of[np.sort(corpus.rows)]
        is_question = np.concatenate([part["is_question"].to_numpy() for part in corpus.scan("is_question")])
        captioned = np.isin(images, images[~is_question])
        pairs = (
            (image, column_of[word])
            for image, has_captions, row in zip(
                images.tolist(), captioned, _rows(corpus, "text", "is_question", "answers"), strict=True
            )
            for word in words_of(asserted_text(row, has_captions))
            if word in column_of
        )
        table = coo_array((len(corpus.images), columns), dtype=bool).tocsr()
        while chunk := list(islice(pairs, 1_000_000)):
            table += coo_array((np.ones(len(chunk), dtype=bool), np.array(chunk).T), shape=table.shape).tocsr()
        return table

    def labels(self, images: Sequence[int], rng: np.random.Generator) -> dict[str, torch.Tensor]:
        """The model's `evidence_labels`, with -1 for "not judged".

        Each image is judged on its own words and on one sample of the vocabulary, never on its neighbours' words,
        so splitting a batch among processes changes nothing.
        """
        has = self.table[list(images)].toarray()[:, self.column]
        sampled = np.zeros(len(self.words), dtype=bool)
        sampled[rng.choice(len(self.words), SAMPLED_WORDS, p=self.chance)] = True
        judged = (has | sampled) & self.is_learned
        chosen = np.flatnonzero(judged.any(axis=0) | sampled)
        return {
            "token_ids": self.token_ids[chosen],
            "present": torch.from_numpy(np.where(judged, has, -1)[:, chosen]).float(),
            "things": torch.from_numpy(np.where(sampled, self.things, -1)[chosen]).float(),
        }
