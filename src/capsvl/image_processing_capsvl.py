"""Photos to grid features, through a frozen backbone that the processor names and loads on first use."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoConfig, AutoImageProcessor, AutoModel, BatchFeature, PreTrainedConfig, PreTrainedModel
from transformers.image_processing_utils import BaseImageProcessor
from transformers.utils import cached_file, logging

from .configuration_capsvl import CapsVLConfig
from .errors import InputError
from .photos import open_photo

PHOTOS_AT_ONCE = 8
GQA_SPATIAL = "gqa_spatial"
"""In place of a backbone's name: the features that GQA ships, which no processor can compute."""


@lru_cache(maxsize=2)
def _load_backbone(
    name: str, revision: str | None, fingerprint: str, device: torch.device, dtype: torch.dtype
) -> PreTrainedModel:
    """`fingerprint` only keys the memo, since a folder's weights can change under the same name."""
    # In bfloat16 on a CPU, plain products are faster than the fused attention kernel.
    kernel = "eager" if device.type == "cpu" and dtype == torch.bfloat16 else None
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # leaving out a classifier or a pooler is expected, and not worth a report
    try:
        model, report = AutoModel.from_pretrained(
            name,
            revision=revision,
            dtype=dtype,
            attn_implementation=kernel,
            use_safetensors=True,
            output_loading_info=True,
        )
    finally:
        logging.set_verbosity(verbosity)
    if missing := [key for key in report["missing_keys"] if "pooler" not in key and "num_batches" not in key]:
        raise InputError(f"the backbone {name} lacks the weights {missing[0]}")
    return model.to(device, memory_format=torch.channels_last).eval().requires_grad_(False)


class CapsVLImageProcessor(BaseImageProcessor):
    """Resizes the whole photo, never cropping it, and returns `visual_features`: `(photos, channels, h, w)`.

    Args:
        backbone: a Hub id or a folder, of a convolutional network or a vision transformer.
        backbone_revision: by default the latest, which is then recorded, so a saved processor never drifts.
        size: `{"height", "width"}` or one number, in pixels.
        image_mean, image_std: by default, those of the backbone's own processor.
    """

    model_input_names = ["visual_features"]  # noqa: RUF012

    def __init__(
        self,
        backbone: str = "microsoft/resnet-50",
        backbone_revision: str | None = None,
        size: int | dict[str, int] = 224,
        image_mean: Sequence[float] | None = None,
        image_std: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.backbone = str(Path(backbone).resolve() if Path(backbone).is_dir() else backbone)
        self.backbone_revision = backbone_revision
        self.size = {"height": size, "width": size} if isinstance(size, int) else dict(size)
        self.image_mean, self.image_std = image_mean, image_std
        self._device, self._dtype = torch.device("cpu"), torch.float32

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
                if self.image_mean is None or self.image_std is None:
                    stock, _ = self.get_image_processor_dict(self.backbone, revision=self.backbone_revision)
                    self.image_mean = self.image_mean or stock["image_mean"]
                    self.image_std = self.image_std or stock["image_std"]
            except OSError as error:
                raise InputError(
                    f"cannot load the backbone {self.backbone}. With no network, run `hf download {self.backbone} "
                    f"--local-dir FOLDER` elsewhere, and name that folder as the backbone. ({error})"
                ) from error
            if not Path(self.backbone).is_dir():
                # The Hub's cache keeps each file in a folder named after its commit.
                file = cached_file(self.backbone, "config.json", revision=self.backbone_revision)
                self.backbone_revision = Path(file).parent.name
            self._resolved = ((self.backbone, self.backbone_revision), config, _weights_digest(self.backbone))
        return self._resolved[1]

    @property
    def fingerprint(self) -> str:
        """Changes whenever the features of an unchanged photo would."""
        self.resolve()
        weights = self._resolved[2] or f"{self.backbone}@{self.backbone_revision}"
        settings = (weights, sorted(self.size.items()), self.image_mean, self.image_std, self._dtype)
        return hashlib.sha256(repr(settings).encode()).hexdigest()[:24]

    def resize_photo(self, photo: Any) -> np.ndarray:
        """Return the `(height, width, 3)` bytes that the backbone sees."""
        return np.asarray(open_photo(photo).resize((self.size["width"], self.size["height"]), Image.Resampling.BICUBIC))

    @torch.no_grad()
    def extract(self, resized: Sequence[np.ndarray]) -> torch.Tensor:
        """Run the backbone on the results of `resize_photo`."""
        self.resolve()
        model = _load_backbone(self.backbone, self.backbone_revision, self._resolved[2], self._device, self._dtype)
        mean, std = (torch.tensor(values, device=self._device) for values in (self.image_mean, self.image_std))
        pixels = ((torch.from_numpy(np.stack(resized)).to(self._device) / 255 - mean) / std).permute(0, 3, 1, 2)
        options = {"interpolate_pos_encoding": True} if model.config.model_type in ("vit", "deit", "beit") else {}
        with torch.autocast(self._device.type, enabled=False):
            states = model(pixels.to(self._dtype), **options).last_hidden_state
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
        batches = [
            self.extract([self.resize_photo(photo) for photo in photos[start : start + PHOTOS_AT_ONCE]]).float().cpu()
            for start in range(0, len(photos), PHOTOS_AT_ONCE)
        ]
        return BatchFeature({"visual_features": torch.cat(batches).contiguous()}, tensor_type=return_tensors)


def _weights_digest(backbone: str) -> str:
    """A folder has no revision, so its contents identify it. Empty for a Hub id."""
    digests = []
    for path in sorted([*Path(backbone).glob("*.safetensors"), *Path(backbone).glob("config.json")]):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return "".join(digests)


_BY_BACKEND = dict.fromkeys(["pil", "torchvision"], CapsVLImageProcessor)
AutoImageProcessor.register(CapsVLConfig, image_processor_classes=_BY_BACKEND, exist_ok=True)
