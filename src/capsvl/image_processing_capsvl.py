"""Photos to grid features, through a frozen backbone that the processor names and loads on first use."""

import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import snapshot_download
from PIL import Image
from transformers import (
    AttentionInterface,
    AutoConfig,
    AutoImageProcessor,
    AutoModel,
    BatchFeature,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.image_processing_utils import BaseImageProcessor
from transformers.utils import logging

from .configuration_capsvl import CapsVLConfig
from .errors import InputError
from .packed_layers import can_pack, pack_all, photo_attention
from .photos import open_photo

PHOTOS_AT_ONCE = 8
PACKED_BACKBONES = ("resnet", "dinov2", "dinov2_with_registers", "vit")  # others may read their layers' weights
WEIGHTS = "model*.safetensors"
GQA_SPATIAL = "gqa_spatial"
"""In place of a backbone's name: the features that GQA ships, which no processor can compute."""


@lru_cache(maxsize=2)
def _load_backbone(
    name: str, revision: str | None, sha256: str | None, device: torch.device, dtype: torch.dtype
) -> PreTrainedModel:
    """`sha256` only keys the memo, since a folder's weights can change under the same name."""

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # leaving out a classifier or a pooler is expected, and not worth a report
    try:
        model, report = AutoModel.from_pretrained(
            name,
            revision=revision,
            dtype=torch.float32,
            use_safetensors=True,
            output_loading_info=True,
        )
    finally:
        logging.set_verbosity(verbosity)
    if missing := [key for key in report["missing_keys"] if "pooler" not in key and "num_batches" not in key]:
        raise InputError(f"the backbone {name} lacks the weights {missing[0]}")
    if can_pack(device, dtype) and model.config.model_type in PACKED_BACKBONES:
        pack_all(model)
        if model._supports_sdpa:
            AttentionInterface.register("capsvl_photo", photo_attention)
            model.set_attn_implementation("capsvl_photo")
        dtype = torch.float32  # for the rest: a transformer's running sum loses most in low precision
    model.input_dtype = dtype
    return model.to(device, dtype, memory_format=torch.channels_last).eval().requires_grad_(False)


class CapsVLImageProcessor(BaseImageProcessor):
    """Resizes the whole photo, never cropping it, and returns `visual_features`: `(photos, channels, h, w)`.

    Args:
        backbone: a Hub id or a folder, of a convolutional network or a vision transformer.
        backbone_revision: by default the latest, which is then recorded, so a saved processor never drifts.
        backbone_sha256: of the backbone's weights, also recorded. A folder with other weights is refused.
        size: `{"height", "width"}` or one number, in pixels.
        image_mean, image_std: by default, those of the backbone's own processor.
    """

    model_input_names = ["visual_features"]  # noqa: RUF012

    def __init__(
        self,
        backbone: str = "microsoft/resnet-50",
        backbone_revision: str | None = None,
        backbone_sha256: str | None = None,
        size: int | dict[str, int] = 224,
        image_mean: Sequence[float] | None = None,
        image_std: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.backbone = str(Path(backbone).resolve() if Path(backbone).is_dir() else backbone)
        self.backbone_revision, self.backbone_sha256 = backbone_revision, backbone_sha256
        self.size = {"height": size, "width": size} if isinstance(size, int) else dict(size)
        self.image_mean, self.image_std = image_mean, image_std
        self.to("cpu")

    def to(self, device: torch.device | str, dtype: torch.dtype = torch.float32) -> "CapsVLImageProcessor":
        """Choose where, and at what precision, the backbone runs. This is not saved."""
        self._device, self._dtype = torch.device(device), dtype
        return self

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in super().to_dict().items() if not key.startswith("_")}

    def resolve(self) -> PreTrainedConfig:
        """Record the backbone's revision and pixel statistics, and return its configuration."""
        if getattr(self, "_resolved", (None,))[0] != (self.backbone, self.backbone_revision):
            if self.backbone == GQA_SPATIAL:
                raise InputError(
                    "this model learned from GQA's own features, so it needs --gqa_spatial_dir, not photos"
                )
            try:
                config = AutoConfig.from_pretrained(self.backbone, revision=self.backbone_revision)
                self._identify_weights()
                if self.image_mean is None or self.image_std is None:
                    stock, _ = self.get_image_processor_dict(self.backbone, revision=self.backbone_revision)
                    self.image_mean = self.image_mean or stock["image_mean"]
                    self.image_std = self.image_std or stock["image_std"]
            except OSError as error:
                raise InputError(
                    f"cannot load the backbone {self.backbone}. With no network, run `hf download {self.backbone} "
                    f"--local-dir FOLDER` elsewhere, and name that folder as the backbone. ({error})"
                ) from error
            self._resolved = ((self.backbone, self.backbone_revision), config)
        return self._resolved[1]

    def _identify_weights(self) -> None:
        if Path(self.backbone).is_dir():
            folder = Path(self.backbone)
        elif self.backbone_sha256 and self.backbone_revision:
            return
        else:  # the Hub's cache keeps a commit's files in a folder named after it
            folder = Path(snapshot_download(self.backbone, revision=self.backbone_revision, allow_patterns=WEIGHTS))
            self.backbone_revision = folder.name
        digests = []
        for path in sorted(folder.glob(WEIGHTS)):
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        if self.backbone_sha256 not in (None, "+".join(digests)):
            raise InputError(f"{self.backbone} does not hold the weights of the backbone that this model learned from")
        self.backbone_sha256 = "+".join(digests)

    @property
    def fingerprint(self) -> str:
        """Changes whenever the features of an unchanged photo would."""
        config = {
            k: v for k, v in self.resolve().to_diff_dict().items() if k not in ("_name_or_path", "transformers_version")
        }
        settings = (
            self.backbone_sha256,
            json.dumps(config, sort_keys=True, default=str),
            sorted(self.size.items()),
            self.image_mean,
            self.image_std,
            self._dtype,
        )
        return hashlib.sha256(repr(settings).encode()).hexdigest()[:24]

    def resize_photo(self, photo: Any) -> np.ndarray:
        """Return the `(height, width, 3)` bytes that the backbone sees."""
        return np.asarray(open_photo(photo).resize((self.size["width"], self.size["height"]), Image.Resampling.BICUBIC))

    @torch.no_grad()
    def extract(self, resized: Sequence[np.ndarray]) -> torch.Tensor:
        """Run the backbone on the results of `resize_photo`."""
        self.resolve()
        model = _load_backbone(self.backbone, self.backbone_revision, self.backbone_sha256, self._device, self._dtype)
        mean, std = (torch.tensor(values, device=self._device) for values in (self.image_mean, self.image_std))
        pixels = ((torch.from_numpy(np.stack(resized)).to(self._device) / 255 - mean) / std).permute(0, 3, 1, 2)
        options = {"interpolate_pos_encoding": True} if model.config.model_type in ("vit", "deit", "beit") else {}
        with torch.autocast(self._device.type, enabled=False):
            states = model(pixels.to(model.input_dtype), **options).last_hidden_state
        if states.ndim == 4:
            return states
        # A transformer's patches come last, after its class and register tokens.
        rows, columns = (self.size[side] // model.config.patch_size for side in ("height", "width"))
        if states.shape[1] < rows * columns:
            raise InputError(f"the backbone {self.backbone} does not give one token for each patch")
        return states[:, -rows * columns :].mT.unflatten(2, (rows, columns))

    def preprocess(self, images: Any, return_tensors: str | None = "pt") -> BatchFeature:
        """Take one photo or a list of them: paths, PIL images, arrays or tensors."""
        photos = images if isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4 else [images]
        if not len(photos):
            raise InputError("there are no photos")
        parts = (photos[start : start + PHOTOS_AT_ONCE] for start in range(0, len(photos), PHOTOS_AT_ONCE))
        # A PIL image may appear twice, and two threads must not read its file at once.
        with ThreadPoolExecutor(1 if any(isinstance(photo, Image.Image) for photo in photos) else None) as pool:
            batches = [self.extract(list(pool.map(self.resize_photo, part))).float().cpu() for part in parts]
        return BatchFeature({"visual_features": torch.cat(batches).contiguous()}, tensor_type=return_tensors)


_BY_BACKEND = dict.fromkeys(["pil", "torchvision"], CapsVLImageProcessor)
AutoImageProcessor.register(CapsVLConfig, image_processor_classes=_BY_BACKEND, exist_ok=True)
