"""Any photo, as people really save it, to plain upright RGB."""

import os
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from .errors import InputError

MAX_PHOTO_PIXELS = 160_000_000
TURNS = dict(
    enumerate("FLIP_LEFT_RIGHT ROTATE_180 FLIP_TOP_BOTTOM TRANSPOSE ROTATE_270 TRANSVERSE ROTATE_90".split(), 2)
)


def open_photo(photo: Any, background: str = "white") -> Image.Image:
    """Read a path, a PIL image, or an array or tensor (`h x w`, channels last, or channels first)."""
    if not isinstance(photo, str | os.PathLike | Image.Image):
        return _upright_rgb(_from_array(photo), background)
    try:
        if isinstance(photo, Image.Image):  # which may not have read its file yet
            return _upright_rgb(photo, background)
        with Image.open(photo) as image:
            return _upright_rgb(image, background)
    except FileNotFoundError as error:
        raise InputError(f"the photo {photo} does not exist") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the photo {getattr(photo, 'filename', '') or photo}: {error}") from error


def photo_size(path: str) -> tuple[int, int]:
    """The upright width and height, from the file's header."""
    with Image.open(path) as image:
        # Pillow turns a TIFF upright as it opens it.
        on_its_side = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if on_its_side else image.size


def _upright_rgb(image: Image.Image, background: str) -> Image.Image:
    if not 0 < image.width * image.height <= MAX_PHOTO_PIXELS:
        raise InputError(f"it has {image.width} x {image.height} pixels; the limit is {MAX_PHOTO_PIXELS:,}")
    image.load()
    # Pillow's `exif_transpose` rewrites all the metadata, and fails on a camera's every mistyped tag.
    if turn := TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1)):
        image = image.transpose(Image.Transpose[turn])
        image.info = {key: value for key, value in image.info.items() if key == "transparency"}  # or it turns again
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        image = _from_array(np.asarray(image))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_array(value: Any) -> Image.Image:
    pixels = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    if pixels.ndim == 3 and pixels.shape[2] > 4:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.dtype.kind not in "buif" or pixels.ndim not in (2, 3) or pixels.shape[2:] > (4,) or not pixels.size:
        raise InputError(f"an array of {pixels.dtype} with shape {pixels.shape} is not a photo")
    if pixels.dtype != np.uint8:
        if not (pixels.min() >= 0 and pixels.max() <= 65535):
            raise InputError("a photo's values must lie in 0 to 1, 0 to 255 or 0 to 65,535")
        if pixels.dtype.kind in "bf" and pixels.max() <= 1:
            white = 1
        else:
            white = 65535 if (pixels.dtype.itemsize == 2 and pixels.dtype.kind == "u") or pixels.max() > 255 else 255
        pixels = np.rint(pixels.astype(np.float32) * (255 / white)).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
