"""Named sizes. Each gives a model's configuration, its backbone, and the options that suit it."""

from typing import Any


def _with_evidence(
    hidden: int, layers: int, heads: int, capsules: int, dropout: float, **options: float
) -> dict[str, Any]:
    config = {
        "grounding": "evidence",
        "hidden_size": hidden,
        "intermediate_size": 2 * hidden,
        "num_hidden_layers": layers,
        "num_cross_layers": layers // 2,
        "num_attention_heads": heads,
        "num_capsules": capsules,
        "stem_kernel_size": 1,
        "hidden_dropout_prob": dropout,
        "attention_probs_dropout_prob": dropout,
    }
    return {"config": config, "backbone": "facebook/dinov2-small", "image_size": 280, "options": options}


PRESETS: dict[str, dict[str, Any]] = {
    "tiny": _with_evidence(64, 2, 2, 4, 0.0, learning_rate=2e-3, per_device_train_batch_size=32),
    "small": _with_evidence(128, 2, 4, 8, 0.0, learning_rate=1e-3, per_device_train_batch_size=64),
    "base": _with_evidence(384, 4, 6, 16, 0.1, learning_rate=4e-4, per_device_train_batch_size=256)
    | {"backbone": "facebook/dinov2-base", "image_size": 336},
    "paper": {
        "config": {},
        "backbone": "microsoft/resnet-50",
        "image_size": 224,
        "options": {"learning_rate": 1e-5, "per_device_train_batch_size": 32},
    },
}


def _with_captions(like: str, hidden: int, inner: int, batch: int, **config: Any) -> dict[str, Any]:
    config |= {"hidden_size": hidden, "reader_size": inner // 2, "captioner_size": inner, "word_vector_size": inner}
    config |= {"shortcuts": True, "caption_loss_weight": 0.1, "steering": 5.0}
    options = {"learning_rate": 3e-3 * min(256 / hidden, 1), "per_device_train_batch_size": batch}
    return PRESETS[like] | {"config": config, "options": options | {"questions_per_photo": 2}}


CAPTION_PRESETS: dict[str, dict[str, Any]] = {
    "tiny": _with_captions("tiny", 64, 48, 32, hidden_dropout_prob=0.0, max_caption_tokens=12),
    "small": _with_captions("small", 256, 128, 32, hidden_dropout_prob=0.1, max_caption_tokens=14),
    "base": _with_captions("base", 768, 384, 256),
    "paper": PRESETS["paper"]
    | {"options": {"learning_rate": 2e-3, "per_device_train_batch_size": 384, "adamax": True}},
}
