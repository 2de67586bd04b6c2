"""Named sizes. Each gives a model's configuration and the options that suit it."""

from typing import Any


def _size(hidden: int, layers: int, cross_layers: int, heads: int) -> dict[str, Any]:
    return {
        "hidden_size": hidden,
        "intermediate_size": 4 * hidden if hidden > 256 else 2 * hidden,
        "num_hidden_layers": layers,
        "num_cross_layers": cross_layers,
        "num_attention_heads": heads,
    }


# On a CPU, dropout's random numbers and a 3x3 stem each cost as much as the layers do.
LIGHT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "stem_kernel_size": 1}

PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {
        "config": _size(64, 2, 1, 2) | LIGHT,
        "options": {"learning_rate": 2e-3, "per_device_train_batch_size": 32},
    },
    "small": {
        "config": _size(128, 2, 1, 4) | LIGHT,
        "options": {"learning_rate": 7e-4, "per_device_train_batch_size": 64},
    },
    "base": {
        "config": _size(384, 4, 2, 6),
        "options": {"learning_rate": 2e-4, "per_device_train_batch_size": 256},
    },
    "paper": {
        "config": {},
        "options": {"learning_rate": 1e-5, "per_device_train_batch_size": 32},
    },
}
