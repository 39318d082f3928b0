"""Convert images of any colour mode or profile to RGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

PROFILE_NOTE = "An image with its own colour profile was converted to sRGB"


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image, np.float32)
        white = 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(f"its values run from {values.min():g} to {values.max():g}, outside 0 to {white}")
        values = np.where(values == image.info.get("transparency"), white, values)
        image = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        profile, screen = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, profile, screen, outputMode="RGB") or image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def to_srgb(image: Image.Image, notes: list[str]) -> Image.Image:
    """Convert to RGB, and from any wider colour space, such as Display P3, Adobe RGB or ProPhoto, to sRGB."""
    profile = image.info.get("icc_profile")
    transform = _transform(profile) if profile and isinstance(profile, bytes) else None
    if transform is None:
        return to_rgb(image)
    notes.append(PROFILE_NOTE)
    return transform.apply(to_rgb(image))


@lru_cache(32)
def _transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """The transform to sRGB. None if the profile is sRGB already, or is damaged or not RGB, as viewers ignore those."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), "RGB", "RGB")
    except ImageCms.PyCMSError:
        return None
    colours = np.uint8(30 + 40 * np.indices((6, 6, 6)).reshape(3, 6, 36).T)
    change = np.asarray(transform.apply(Image.fromarray(colours)), int) - colours
    return transform if np.abs(change).max() > 3 else None
