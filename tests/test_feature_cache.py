import os
import shutil

import numpy as np
import pytest
from conftest import save_backbone, tiny_resnet
from PIL import Image

from capsvl import CapsVLImageProcessor
from capsvl.data.feature_cache import FeatureCache, stack_features
from capsvl.errors import InputError


@pytest.fixture
def photos(scenes, tmp_path):
    return [shutil.copy(path, tmp_path) for path in sorted((scenes / "images").iterdir())[:20]]


@pytest.fixture
def computed(monkeypatch):
    """The size of each batch that reaches a backbone."""
    sizes, extract = [], CapsVLImageProcessor.extract
    monkeypatch.setattr(CapsVLImageProcessor, "extract", lambda self, x: sizes.append(len(x)) or extract(self, x))
    return sizes


def test_features_are_computed_once_and_mapped_in_half_precision(processor, photos, tmp_path, computed):
    FeatureCache(processor.image_processor, photos + photos[:3], tmp_path)
    cache = FeatureCache(processor.image_processor, photos[::-1], tmp_path)
    assert sum(computed) == 20
    assert isinstance(cache[0], np.memmap) and cache[0].dtype == np.float16
    expected = processor.image_processor(photos[-1]).visual_features
    np.testing.assert_allclose(stack_features(cache, [0]), expected, rtol=2e-3, atol=1e-4)


def test_a_bad_photo_is_named_and_loses_no_finished_work(processor, photos, tmp_path, computed):
    (tmp_path / "broken.jpg").write_text("not a photo")
    with pytest.raises(InputError, match=r"broken\.jpg"):
        FeatureCache(processor.image_processor, [*photos, str(tmp_path / "broken.jpg")], tmp_path)
    assert sum(computed) == 16
    FeatureCache(processor.image_processor, photos, tmp_path)
    assert sum(computed) == 20


def test_a_short_file_is_computed_again(processor, photos, tmp_path):
    before = np.array(FeatureCache(processor.image_processor, photos[:1], tmp_path)[0])
    os.truncate(next(tmp_path.rglob("*.npy")), 200)
    np.testing.assert_array_equal(FeatureCache(processor.image_processor, photos[:1], tmp_path)[0], before)


def test_nothing_is_served_stale(tmp_path):
    photo, backbone = tmp_path / "photo.bmp", save_backbone(tiny_resnet(), tmp_path / "backbone")

    def features(size=64):
        return np.array(FeatureCache(CapsVLImageProcessor(backbone, size=size), [str(photo)], tmp_path)[0])

    Image.new("RGB", (9, 9), "red").save(photo)
    red, stat = features(), photo.stat()
    Image.new("RGB", (9, 9), "blue").save(photo)
    os.utime(photo, ns=(stat.st_atime_ns, stat.st_mtime_ns))  # the same name, size and time
    blue = features()
    assert not np.allclose(red, blue)
    assert features(size=96).shape == (6, 6, 24)
    save_backbone(tiny_resnet(seed=1), tmp_path / "backbone")
    assert not np.allclose(features(), blue)
