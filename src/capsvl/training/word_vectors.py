"""Fill a word-evidence model's frozen table of token vectors."""

from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer

from ..errors import InputError


@torch.no_grad()
def load_token_vectors(model: Any, tokenizer: Any, name: str) -> None:
    """Take a text model's input embeddings, reduced to their principal components."""
    evidence, vocabulary = model.capsvl.evidence, tokenizer.get_vocab()
    if AutoTokenizer.from_pretrained(name).get_vocab() != vocabulary:
        raise InputError(f"the word vectors of {name} are for another vocabulary than the tokenizer's")
    table = AutoModel.from_pretrained(name, use_safetensors=True, dtype=torch.float32).get_input_embeddings().weight
    size = evidence.token_vectors.shape[1]
    if table.shape[1] < size:
        raise InputError(f"{name} has vectors of {table.shape[1]}, fewer than word_vector_size, {size}")
    table = (table - table.mean(0))[: len(vocabulary)].double()
    axes = torch.linalg.eigh(table.T @ table).eigenvectors[:, -size:]
    reduced = table @ (axes * axes.sum(0).sign())  # an axis's sign is arbitrary, and differs between machines
    evidence.token_vectors.copy_((reduced / reduced.std()).half())  # so that storing them in half is exact
    evidence.continues_word[[index for token, index in vocabulary.items() if token.startswith("##")]] = True
