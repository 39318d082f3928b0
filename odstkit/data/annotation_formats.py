"""Parse COCO, COCO Camera Traps and MegaDetector's JSON into one form: images with their annotations."""

import json
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from odstkit.data.names import tidy
from odstkit.data.tables import MAX_BYTES
from odstkit.data.video import is_video
from odstkit.data.video_sources import FRAME
from odstkit.errors import OdstError

ROUGH_BOX = "confirmed, rough box"
QUALIFIERS = (ROUGH_BOX, "event", "certified", "proposed", "simulated")
"""An export adds one to a class's name, unless a person gave both the class and the box. Other programs drop fields
that they do not know, but keep a name."""
NEVER = -1.0
"""The confidence of what an export did not call confirmed. It passes no threshold."""
MEGADETECTOR_CATEGORIES = {"1": "animal", "2": "person", "3": "vehicle"}

Rectangle = tuple[float, float, float, float]
"""Left, top, width and height."""


def qualified(name: str, qualifier: str) -> str:
    return f"{name} ({qualifier})" if qualifier else name


def unqualified(name: str) -> tuple[str, str]:
    """Split a category's name into the class and one of `QUALIFIERS`, or an empty string."""
    name = tidy(name)
    qualifier = next((each for each in QUALIFIERS if name.endswith(qualified("", each))), "")
    return name.removesuffix(qualified("", qualifier)), qualifier


class Annotation(NamedTuple):
    names: tuple[str, ...]
    """Its category, and then any broader one, such as "fox" and "animal"."""
    confidence: float | None
    """None if a person gave it, or verified it."""
    box: Rectangle | None
    in_pixels: bool
    """Whether the box is in pixels. Otherwise it is in shares of the image."""

    @classmethod
    def of(
        cls, names: list[str], confidence: float | None, verified: bool, box: Rectangle | None, in_pixels: bool
    ) -> "Annotation":
        name, qualifier = unqualified(names[0])
        if verified or qualifier == ROUGH_BOX:
            confidence = None
        elif qualifier:
            confidence = NEVER
        return cls((name, *filter(None, map(tidy, names[1:]))), confidence, None if qualifier else box, in_pixels)


class AnnotatedImage(NamedTuple):
    paths: tuple[str, ...]
    """The paths by which it may be found, the likeliest first."""
    annotations: list[Annotation]
    size: tuple[float, float] | None = None
    """Its width and height, if the file states them."""
    checked: bool = False
    """Whether a person has checked the whole image, so that no annotation is missing."""


class _Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


_OptionalBox = Annotated[Rectangle | None, BeforeValidator(lambda box: box or None)]


class _CocoImage(_Record):
    id: str
    file_name: str = Field(validation_alias=AliasChoices("file_name", "coco_url"))
    pool_path: str | None = None
    width: float | None = None
    height: float | None = None


class _CocoCategory(_Record):
    id: str
    name: str
    supercategory: str | None = None


class _CocoAttributes(_Record):
    """Where CVAT keeps a score."""

    score: float | None = None


class _CocoAnnotation(_Record):
    image_id: str
    category_id: str
    bbox: _OptionalBox = None
    bbox_relative: _OptionalBox = None
    iscrowd: bool | None = None
    score: float | None = Field(None, validation_alias=AliasChoices("score", "confidence", "conf"))
    attributes: Annotated[_CocoAttributes, BeforeValidator(lambda given: given if isinstance(given, dict) else {})] = (
        _CocoAttributes()
    )

    @property
    def confidence(self) -> float | None:
        return self.attributes.score if self.score is None else self.score


class _Coco(_Record):
    images: list[_CocoImage]
    categories: list[_CocoCategory]
    annotations: list[_CocoAnnotation] = []


class _Detection(_Record):
    category: str
    conf: float
    bbox: _OptionalBox = None
    classifications: list[tuple[str, float]] | None = None
    verified: bool | None = None
    frame_number: int | None = None


class _DetectorImage(_Record):
    file: str
    export_path: str | None = None
    detections: list[_Detection] | None = None
    failure: str | None = None
    manually_checked: bool | None = None
    frame_rate: float | None = None
    frames_processed: list[int] | None = None


class _MegaDetector(_Record):
    images: list[_DetectorImage]
    detection_categories: dict[str, str] = MEGADETECTOR_CATEGORIES
    classification_categories: dict[str, str] | None = None


def parse_annotations(path: Path) -> tuple[list[AnnotatedImage], set[str]]:
    """The file's images, and its categories' names. A video comes as its frames, and a failed image not at all."""
    content = _load(path)
    if not isinstance(content, dict) or not isinstance(content.get("images"), list):
        raise OdstError(
            f"{path} is neither COCO nor MegaDetector's JSON, since it has no list called 'images'. Save it in one of "
            "those formats. A bare list of COCO results does not name its files."
        )
    first = next(iter(content["images"]), None)
    is_megadetector = "detection_categories" in content or (isinstance(first, dict) and "file" in first)
    try:
        if is_megadetector:
            images, names = _from_megadetector(_MegaDetector.model_validate(content))
        else:
            images, names = _from_coco(_Coco.model_validate(content))
    except ValidationError as errors:
        error = errors.errors()[0]
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"]).lstrip(".")
        problem = f"{place} is missing" if error["type"] == "missing" else f"{place}: {error['msg'].lower()}"
    except ValueError as error:
        problem = str(error)
    else:
        return images, {unqualified(name)[0] for name in names} - {""}
    raise OdstError(
        f"Cannot read {path} as {'MegaDetector JSON' if is_megadetector else 'COCO'}: {problem}. Correct it."
    )


def _load(path: Path) -> Any:
    if not path.is_file():
        raise OdstError(f"{path} does not exist. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise OdstError(f"{path} is larger than the limit of 1 GiB for a file of annotations. Split it.")
    try:
        return json.loads(path.read_bytes())
    except UnicodeDecodeError:
        raise OdstError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (RecursionError, ValueError) as error:
        raise OdstError(f"Cannot read {path} as JSON ({error}). Save it again.") from None


def _from_coco(file: _Coco) -> tuple[list[AnnotatedImage], list[str]]:
    images = {each.id: _coco_image(each) for each in file.images}
    categories = {each.id: [each.name, each.supercategory or ""] for each in file.categories}
    if len(images) < len(file.images):
        raise ValueError("two of its images have the same id")
    if any(categories[each.id][0] != each.name for each in file.categories):
        raise ValueError("two of its categories have the same id")
    boxes = [each.bbox for each in file.annotations if each.bbox and any(each.bbox)]
    if boxes and max(map(max, boxes)) <= 1:
        raise ValueError("its boxes look like shares of the image, and those of COCO are in pixels")
    by_people = {each.confidence for each in file.annotations} <= {None, 1}  # Some labelling tools write a score of 1.
    for number, each in enumerate(file.annotations):
        if each.image_id not in images:
            raise ValueError(f"annotations[{number}] is of the image {each.image_id}, which it does not list")
        if each.category_id not in categories:
            raise ValueError(f"annotations[{number}] is of the category {each.category_id}, which it does not list")
        box = None if each.iscrowd else each.bbox or each.bbox_relative  # A crowd's box is around no one subject.
        confidence = None if by_people else each.confidence
        annotation = Annotation.of(categories[each.category_id], confidence, False, box, in_pixels=bool(each.bbox))
        images[each.image_id].annotations.append(annotation)
    return list(images.values()), [name for names in categories.values() for name in names]


def _coco_image(image: _CocoImage) -> AnnotatedImage:
    width, height = image.width or 0, image.height or 0
    paths = tuple(filter(None, (image.file_name, image.pool_path)))
    return AnnotatedImage(paths, [], (width, height) if min(width, height) > 0 else None)


def _from_megadetector(file: _MegaDetector) -> tuple[list[AnnotatedImage], list[str]]:
    species = file.classification_categories or {}

    def annotation(detection: _Detection, checked: bool) -> Annotation:
        names, confidence = [file.detection_categories[detection.category]], detection.conf
        if detection.classifications:
            best, belief = max(detection.classifications, key=lambda pair: pair[1])
            if best not in species:
                raise ValueError(f"a detection is classified as {best}, which classification_categories lacks")
            names, confidence = [species[best], *names], min(confidence, belief)
        return Annotation.of(names, confidence, checked or bool(detection.verified), detection.bbox, in_pixels=False)

    images = []
    for image in file.images:
        if image.failure is None and image.detections is not None:
            checked = bool(image.manually_checked)
            # By the format's specification, a category that the file does not list is no detection.
            listed = [each for each in image.detections if each.category in file.detection_categories]
            for paths, detections in _by_frame(image, listed).items():
                images.append(AnnotatedImage(paths, [annotation(each, checked) for each in detections], None, checked))
    return images, [*file.detection_categories.values(), *species.values()]


def _by_frame(image: _DetectorImage, detections: list[_Detection]) -> dict[tuple[str, ...], list[_Detection]]:
    """The detections by the paths of the image, or of each frame of the video if the file numbers them."""
    rate = image.frame_rate or 0
    if not is_video(image.file) or rate <= 0 or any(each.frame_number is None for each in detections):
        return {tuple(filter(None, (image.file, image.export_path))): detections}
    frames: dict[int, list[_Detection]] = {number: [] for number in image.frames_processed or ()}
    for each in detections:
        frames.setdefault(each.frame_number or 0, []).append(each)
    return {(f"{image.file}{FRAME}{round(number / rate, 3)}",): found for number, found in frames.items()}
