"""XMP sidecars with keywords, for an export's images.

Lightroom looks for NAME.xmp, and digiKam and darktable for NAME.EXT.xmp, so each image gets both. A sidecar takes the
place of the image's other metadata in those programs, so it starts from the sidecar or the XMP that the original has.
"""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from PIL import Image

from odstkit.data.annotation_formats import qualified
from odstkit.deploy.companions import RAW
from odstkit.deploy.export_folder import SIDECAR, ExportFolder
from odstkit.deploy.photo import Row
from odstkit.deploy.xmp import BLANK, with_keywords

FORMAT = "xmp"
"""The name that `--format` takes."""


def add_sidecars(folder: ExportFolder, rows: Sequence[Row]) -> None:
    """Draft the sidecars. Each copy of an image of several classes gets the keywords of all."""
    rows = [row for row in rows if row.file and row.photo.origin != "rejected"]
    keywords: dict[int, list[str]] = {}
    for row in rows:
        keywords.setdefault(row.photo.picture, []).append(qualified(row.photo.label, row.qualifier))
    companions: dict[str, list[str]] = {}
    for name, photo in folder.photos.items():
        if photo.companion:
            companions.setdefault(name[: name.rindex(photo.companion)], []).append(name)
    claims: dict[str, dict[bytes, str]] = {}
    for row in rows:
        stem = str(PurePosixPath(row.file).with_suffix(""))
        for name, content in _sidecars(folder, row.file, companions.get(stem, []), keywords[row.photo.picture]):
            claims.setdefault(name.casefold(), {})[content] = name
    for versions in claims.values():
        if len(versions) == 1:  # Otherwise a.xmp would have to speak for both a.jpg and another picture, a.png.
            [(content, name)] = versions.items()
            folder.add_sidecar(name, content)


def _sidecars(
    folder: ExportFolder, image: str, companions: list[str], keywords: list[str]
) -> Iterator[tuple[str, bytes]]:
    """The name and content of each sidecar of an image, and of its RAW file."""
    stem = str(PurePosixPath(image).with_suffix(""))
    endings = {name: folder.photos[name].companion.lower() for name in companions}
    given = {stem + ending: folder.read(name) for name, ending in endings.items() if ending.endswith(SIDECAR)}
    raw_files = [name for name, ending in endings.items() if ending[1:] in RAW.split()]
    embedded = _embedded_xmp(folder.read(image))
    for start in (stem, image, *raw_files):
        own = given.get(stem + start.removeprefix(stem).lower() + SIDECAR)
        for packet in filter(None, [own, *given.values(), embedded, BLANK]):
            with suppress(RecursionError, ValueError):  # The export keeps a damaged sidecar too, as it is.
                yield start + SIDECAR, with_keywords(packet, keywords)
                break


def _embedded_xmp(content: bytes) -> bytes | None:
    with suppress(Exception):  # Codecs raise many kinds of error.
        return bytes(Image.open(io.BytesIO(content), formats=["JPEG", "PNG", "TIFF", "WEBP"]).info["xmp"])
    return None
