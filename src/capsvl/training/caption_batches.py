"""Each photo's human captions, and batches of questions that carry captions."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .batches import AnswerBatches
from .corpus import Corpus

LEAST_USES = 5


class HumanCaptions:
    """The caption rows of a corpus, found by photo."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus = corpus.captions()
        self.rows = corpus.rows[np.argsort(corpus.photo_of[corpus.rows], kind="stable")]
        starts = np.searchsorted(corpus.photo_of[self.rows], np.arange(len(corpus.photos) + 1))
        self.spans = dict(zip(corpus.photos, map(slice, starts, starts[1:]), strict=True))

    def of(self, photo: str, most: int, rng: np.random.Generator | None = None) -> list[str]:
        """The photo's first captions, or with `rng` some in random order."""
        rows = self.rows[self.spans.get(photo, slice(0))]
        rows, texts = rows if rng is None else rng.permutation(rows), self.corpus.table.data.column("text")
        return list(dict.fromkeys(texts[row].as_py() for row in rows[: 2 * most].tolist()))[:most]

    def common_tokens(self, tokenizer: Any, most: int) -> dict[int, int]:
        """The captioner's vocabulary, in rising order, with how often each token is used."""
        uses: Counter[int] = Counter()
        for part in filter(len, self.corpus.scan("text")):
            for ids in tokenizer(part["text"].to_pylist()).input_ids:
                uses.update(ids[1:])
        special = {tokenizer.pad_token_id, tokenizer.unk_token_id, tokenizer.cls_token_id, tokenizer.sep_token_id}
        common = [token for token, count in uses.most_common() if count >= LEAST_USES and token not in special]
        return {token: uses[token] for token in sorted([*special, *common[: most - len(special)]])}


class CaptionBatches(AnswerBatches):
    """The model reads `sampled[row]` if that is set, and otherwise the photo's human captions.

    Only training batches have `human`, so an evaluated photo's captions never reach the model.
    """

    human: HumanCaptions | None = None
    sampled: np.ndarray | None = None

    def __getitems__(self, indices: Sequence[int]) -> dict[str, Any]:
        batch, config, corpus = super().__getitems__(indices), self.config, self.corpus
        if self.human is None:
            return batch
        places = np.asarray(indices) % len(self)
        texts = [
            self.human.of(corpus.photos[photo], config.num_captions, np.random.default_rng([self.seed, index]))
            for photo, index in zip(corpus.photo_of[corpus.rows[places]], indices, strict=True)
        ]
        human = self.processor.caption_ids(texts, config.max_caption_tokens)
        return batch | {
            "caption_ids": human if self.sampled is None else torch.from_numpy(self.sampled[places]).long(),
            # A question-agnostic captioner also learns one caption for each question, so the two get equal practice.
            "caption_labels": human if config.captions == "relevant" else human[:, :1],
        }
