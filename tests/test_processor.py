import numpy as np
import pytest
import torch
from conftest import save_backbone
from PIL import Image, ImageOps
from transformers import AutoModel, AutoProcessor, Dinov2Config, Dinov2WithRegistersConfig, ViTConfig

from capsvl import CapsVLConfig, CapsVLImageProcessor
from capsvl.errors import InputError
from capsvl.photos import open_photo, photo_size

PIXELS = np.random.default_rng(0).integers(256, size=(30, 50, 3), dtype=np.uint8)
PHOTO, GREY = Image.fromarray(PIXELS), Image.fromarray(PIXELS[..., 0])


def test_one_photo_with_many_questions_pairs_and_groups(processor):
    one = processor(images=PHOTO, text=["what color?", "is there a red square?"], return_tensors="pt")
    assert set(one) == {"input_ids", "attention_mask", "visual_features", "image_index"}
    assert one.visual_features.shape == (1, 24, 4, 4) and one.image_index.tolist() == [0, 0]
    assert processor(images=[PHOTO, GREY], text=["a", "b"]).image_index == [0, 1]
    assert processor(images=[PHOTO, GREY], text=[["a", "b"], ["c"]]).image_index == [0, 0, 1]
    assert set(processor(text="what?")) == {"input_ids", "attention_mask"}
    with pytest.raises(InputError, match="cannot pair 2 photos with 3 questions"):
        processor(images=[PHOTO, GREY], text=["a", "b", "c"])


def test_questions_are_never_cut(processor):
    assert processor(text="WHAT COLÓR").input_ids == processor(text="what color").input_ids
    assert len(processor(text="what " * 510).input_ids[0]) == 512
    for text, message in (
        ("what " * 511, "too long"),
        ("x" * 10**7, "too long"),
        (" ", "empty"),
        ("a\ud83d", "half"),
        ([], "empty"),
    ):
        with pytest.raises(InputError, match=message):
            processor(text=text)


def test_left_padding_is_refused(processor):
    with pytest.raises(InputError, match="padded on the right"):
        processor(text=["What?", "What is this?"], padding_side="left")


def test_the_whole_photo_is_seen(processor):
    wide = np.zeros((40, 400, 3), dtype=np.uint8)
    wide[:, :20] = 255
    resized = processor.image_processor.resize_photo(wide)
    assert resized[:, 0].min() > 200 and resized[:, 8:].max() == 0


@pytest.mark.parametrize("config", [ViTConfig, Dinov2Config, Dinov2WithRegistersConfig])
def test_transformer_backbones_give_their_patches_in_place(tmp_path, config):
    sizes = {"hidden_size": 16, "num_hidden_layers": 0, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    images = CapsVLImageProcessor(
        save_backbone(AutoModel.from_config(config(**sizes)), tmp_path), size={"height": 24, "width": 40}
    )
    photos = np.zeros((2, 24, 40, 3), dtype=np.uint8)
    photos[1, 8:16, 24:32] = 255
    plain, marked = images(photos).visual_features
    assert plain.shape == (16, 3, 5) and (plain != marked).any(0).nonzero().tolist() == [[1, 3]]


def test_a_saved_processor_names_its_backbone_and_holds_no_weights(processor, tmp_path):
    before = processor(images=PHOTO, text="what?", return_tensors="pt")
    processor.save_pretrained(tmp_path)
    CapsVLConfig().save_pretrained(tmp_path)
    after = AutoProcessor.from_pretrained(tmp_path)(images=PHOTO, text="what?", return_tensors="pt")
    torch.testing.assert_close(dict(after), dict(before), atol=0, rtol=0)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shape"),
    [(None, (2048, 7, 7)), ("facebook/dinov2-small", (384, 16, 16)), ("google/vit-base-patch16-224", (768, 14, 14))],
)
def test_real_backbones(name, shape):
    images = CapsVLImageProcessor(name) if name else CapsVLImageProcessor()
    assert images(PHOTO).visual_features.shape == (1, *shape)
    assert len(images.to_dict()["backbone_revision"]) == 40


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PHOTO.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


PALETTE = PHOTO.quantize(16)
TWINS = {
    "grey.png": (GREY.save, GREY),
    "deep.png": (Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save, GREY),
    "deep.tiff": (Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save, GREY),
    "float.tiff": (Image.fromarray(PIXELS[..., 0].astype(np.float32) / 255).save, GREY),
    "opaque.png": (PHOTO.convert("RGBA").save, PHOTO),
    "clear.png": (Image.new("LA", (5, 3), (9, 0)).save, Image.new("RGB", (5, 3), "white")),
    "palette.gif": (PALETTE.save, PALETTE),
    "cmyk.tiff": (PHOTO.convert("CMYK").save, PHOTO),
    "photo.webp": (lambda path: PHOTO.save(path, lossless=True), PHOTO),
    "rotated.png": (rotated, PHOTO),
    "rotated.tiff": (rotated, PHOTO),
    "tiny.png": (PHOTO.resize((1, 1)).save, PHOTO.resize((1, 1))),
}


@pytest.mark.parametrize("name", TWINS)
def test_a_photo_reads_as_its_plain_upright_twin(tmp_path, name):
    save, twin = TWINS[name]
    save(tmp_path / name)
    np.testing.assert_array_equal(open_photo(tmp_path / name), twin.convert("RGB"))
    np.testing.assert_array_equal(open_photo(Image.open(tmp_path / name)), twin.convert("RGB"))
    assert photo_size(tmp_path / name) == twin.size


@pytest.mark.parametrize("value", [PIXELS, PIXELS / 255, PIXELS.astype(int), torch.tensor(PIXELS).permute(2, 0, 1)])
def test_arrays_and_tensors(value):
    np.testing.assert_array_equal(open_photo(value), PIXELS)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_undone_once(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    PHOTO.save(tmp_path / "photo.jpg", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(tmp_path / "photo.jpg"))
    np.testing.assert_array_equal(open_photo(open_photo(tmp_path / "photo.jpg")), expected)


def test_a_bad_photo_is_named(tmp_path):
    PHOTO.save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:900])
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "text.jpg").write_text("hello")
    Image.new("1", (13000, 13000)).save(tmp_path / "huge.png")
    for name in ("cut.jpg", "empty.jpg", "text.jpg", "absent.jpg", "huge.png"):
        with pytest.raises(InputError, match=name):
            open_photo(tmp_path / name)
