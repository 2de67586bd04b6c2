"""The photos that each capsule of a CapsVL checkpoint responds to most."""

import random
from collections.abc import Sequence

import torch
from PIL import Image

from ..data.feature_cache import FeatureCache, stack_features
from ..figures import overlay
from ..predictor import Predictor

PHOTOS_SEARCHED = 1000
PHOTOS_SHOWN = 6
BATCH = 32


@torch.no_grad()
def capsule_gallery(checkpoint: str, paths: Sequence[str], backbone: str | None = None) -> list[list[Image.Image]]:
    """For each capsule, the photos where its mean activation is highest, tinted where it is above its usual level."""
    predictor = Predictor.load(checkpoint, backbone=backbone)
    model = predictor.model
    if not getattr(model.config, "use_capsules", False):
        return []
    paths = random.Random(0).sample(sorted(paths), min(PHOTOS_SEARCHED, len(paths)))
    features = FeatureCache(predictor.processor.image_processor, paths)
    batches = []
    for start in range(0, len(paths), BATCH):
        grids = stack_features(features, range(start, min(start + BATCH, len(paths)))).to(model.device, model.dtype)
        batches.append(model.capsvl.capsule_activations(grids).cpu())
    gallery = []
    for activations in torch.cat(batches).unbind(1):
        above = (activations - activations.median()).clamp(min=0)
        strongest = activations.mean((1, 2)).argsort(descending=True)[:PHOTOS_SHOWN].tolist()
        gallery.append([overlay(paths[photo], above[photo], longest_side=200) for photo in strongest])
    return gallery
