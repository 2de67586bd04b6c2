"""Which rows go together, and how they become the model's inputs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, Sampler

from ..data.feature_cache import Features, stack_features
from ..errors import InputError
from ..modeling_capsvl import IGNORE
from ..processing_capsvl import CapsVLProcessor
from .corpus import Corpus
from .photo_words import PhotoWords

MASKED_SHARE = 0.15


class PhotoGroupedSampler(Sampler[int]):
    """Deals each photo's rows into new random groups every epoch, and shuffles the groups.

    An index is `step * rows + row`, so what is random about a row can depend on its index alone, and not on
    the process that loads it or on a resumed run's history. The epoch wraps round to fill its last step.
    """

    def __init__(self, image_of: np.ndarray, group_size: int, step_size: int, seed: int) -> None:
        self.image_of, self.group_size, self.step_size, self.seed = image_of, group_size, step_size, seed
        self.epoch = 0

    def __len__(self) -> int:
        return -(-len(self.image_of) // self.step_size) * self.step_size

    def __iter__(self) -> Iterator[int]:
        rng, count = np.random.default_rng([self.seed, self.epoch]), len(self.image_of)
        order = rng.permutation(count)
        order = order[np.argsort(self.image_of[order], kind="stable")]
        images = self.image_of[order]
        place, size = np.arange(count) - np.searchsorted(images, images), np.bincount(images)[images]
        groups = -(-size // self.group_size)  # of even size: nine rows make five and four, not eight and one
        group = np.cumsum(place * groups % size < groups) - 1
        order = order[np.argsort(rng.permutation(group[-1] + 1)[group], kind="stable")]
        steps = (self.epoch * len(self) + np.arange(len(self))) // self.step_size
        return map(int, np.resize(order, len(self)) + steps * count)


class AnswerBatches(Dataset):
    """Gives a whole batch at once, with each of its photos once."""

    def __init__(
        self,
        corpus: Corpus,
        features: Features,
        processor: CapsVLProcessor,
        config: Any,
        seed: int = 0,
        words: PhotoWords | None = None,
    ) -> None:
        self.words = words
        self.corpus, self.features, self.processor, self.config, self.seed = corpus, features, processor, config, seed

    def __len__(self) -> int:
        return len(self.corpus)

    @property
    def image_of(self) -> np.ndarray:
        return self.corpus.image_of[self.corpus.rows]

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])

    def __getitems__(self, indices: Sequence[int]) -> dict[str, Any]:
        rows = self.corpus.rows[np.asarray(indices) % len(self)]
        columns = self.corpus.take(rows)
        soft = self.config.problem_type is not None
        labels = self._soft_labels(columns) if soft else self._best_labels(columns)
        return self._inputs(rows, columns["text"], indices[0] // len(self)) | {"labels": labels}

    def _inputs(self, photo_rows: np.ndarray, texts: Sequence[str], step: int) -> dict[str, Any]:
        images, image_index = np.unique(self.corpus.image_of[photo_rows], return_inverse=True)
        rng = np.random.default_rng([self.seed, step, 1])
        return {
            **({"evidence_labels": self.words.labels(images.tolist(), rng)} if self.words else {}),
            **self.processor(text=texts, return_tensors="pt"),
            "visual_features": stack_features(self.features, images.tolist()),
            "image_index": torch.from_numpy(image_index),
        }

    def _best_labels(self, columns: dict[str, list[Any]]) -> torch.Tensor:
        known = self.config.label2id
        return torch.tensor([next((known[a] for a in answers if a in known), IGNORE) for answers in columns["answers"]])

    def _soft_labels(self, columns: dict[str, list[Any]]) -> torch.Tensor:
        known = self.config.label2id
        labels = np.zeros((len(columns["answers"]), len(known)), dtype=np.float32)
        for row, (answers, scores) in enumerate(zip(columns["answers"], columns["scores"], strict=True)):
            for answer, score in zip(answers, scores, strict=True):
                if answer in known:
                    labels[row, known[answer]] = score
        return torch.from_numpy(labels)


class PretrainingBatches(AnswerBatches):
    """Half the rows get the text of another photo, and 15% of the words are hidden."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if len(self.corpus.photo_names()) < 2:
            raise InputError("image-text matching needs at least two photos, both to train and to validate")

    def __getitems__(self, indices: Sequence[int]) -> dict[str, Any]:
        rngs = [np.random.default_rng([self.seed, index]) for index in indices]
        rows = self.corpus.rows[np.asarray(indices) % len(self)]
        text_rows = np.array([self._text_row(row, rng) for row, rng in zip(rows, rngs, strict=True)])
        columns = self.corpus.take(text_rows)
        batch, matched = (
            self._inputs(rows, columns["text"], indices[0] // len(self)),
            torch.from_numpy(text_rows == rows),
        )
        return batch | {
            "word_labels": self._hide_words(batch["input_ids"].numpy(), batch["attention_mask"].sum(1).tolist(), rngs),
            "matching_labels": matched.long(),
            "labels": self._best_labels(columns).masked_fill(~matched, IGNORE),
        }

    def _text_row(self, row: int, rng: np.random.Generator) -> int:
        other, photo_of = row, self.corpus.photo_of
        if rng.random() < 0.5:
            while photo_of[other] == photo_of[row]:
                other = self.corpus.rows[rng.integers(len(self))]
        return other

    def _hide_words(self, ids: np.ndarray, lengths: Sequence[int], rngs: Sequence[np.random.Generator]) -> torch.Tensor:
        """Change `ids` in place: of the chosen tokens, 80% are masked, 10% are replaced and 10% stay."""
        draws = np.ones((3, *ids.shape))  # a 1 is never chosen, which spares [CLS], [SEP] and padding
        for row, (length, rng) in enumerate(zip(lengths, rngs, strict=True)):
            draws[:, row, 1 : length - 1] = rng.random((3, length - 2))
        chosen, action = draws[0] < MASKED_SHARE, draws[1]
        labels = np.where(chosen, ids, IGNORE)
        replacement = np.where(action < 0.8, self.processor.tokenizer.mask_token_id, draws[2] * self.config.vocab_size)
        np.copyto(ids, replacement.astype(ids.dtype), where=chosen & (action < 0.9))
        return torch.from_numpy(labels)


def whole_batch(batch: dict[str, Any]) -> dict[str, Any]:
    """The collator, since the batches above arrive whole."""
    return batch
