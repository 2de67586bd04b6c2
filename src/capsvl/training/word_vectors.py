"""Pretrained word vectors, for word evidence and for the caption model."""

from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer

from ..errors import InputError


@torch.no_grad()
def token_vectors(tokenizer: Any, name: str, size: int) -> torch.Tensor:
    """A text model's input embeddings, reduced to their first `size` principal components, with unit variance."""
    vocabulary = tokenizer.get_vocab()
    if AutoTokenizer.from_pretrained(name).get_vocab() != vocabulary:
        raise InputError(f"the word vectors of {name} are for another vocabulary than the tokenizer's")
    table = AutoModel.from_pretrained(name, use_safetensors=True, dtype=torch.float32).get_input_embeddings().weight
    if table.shape[1] < size:
        raise InputError(f"{name} has vectors of {table.shape[1]}, fewer than word_vector_size, {size}")
    table = (table - table.mean(0))[: len(vocabulary)].double()
    axes = torch.linalg.eigh(table.T @ table).eigenvectors[:, -size:]
    reduced = table @ (axes * axes.sum(0).sign())  # an axis's sign is arbitrary, and differs between machines
    return (reduced / reduced.std()).half().float()  # so that storing them in half is exact


def load_token_vectors(model: Any, tokenizer: Any, name: str) -> None:
    """Fill a word-evidence model's frozen tables."""
    evidence = model.capsvl.evidence
    evidence.token_vectors.copy_(token_vectors(tokenizer, name, model.config.word_vector_size))
    evidence.continues_word[[index for token, index in tokenizer.get_vocab().items() if token.startswith("##")]] = True
