"""A manifest's sources: the reader of each, and the files that it needs."""

import glob
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

from odstkit.data import catalogue, digits
from odstkit.data.decode import Framing
from odstkit.data.images import Images
from odstkit.data.manifest import Manifest
from odstkit.data.readers import public_arrays, public_photos, read_labelled
from odstkit.data.readers.cifar import read_cifar
from odstkit.errors import OdstError, check_known
from odstkit.validation import convert


def read_files(root: Path, framing: Framing, path: str) -> Images:
    return read_labelled(root / Path(path).expanduser(), framing)


READERS: dict[str, Callable[..., Images]] = {
    "files": read_files,
    "cifar10": partial(read_cifar, dataset="cifar10"),
    "cifar100": partial(read_cifar, dataset="cifar100"),
    "cifar10.1": public_arrays.read_cifar10_1,
    "svhn": public_arrays.read_svhn,
    "mnist": public_arrays.read_mnist,
    "tiny-images": public_arrays.read_tiny_images,
    "300k-random": public_arrays.read_300k,
    "imagenet32": public_arrays.read_imagenet32,
    "lsun": public_photos.read_lsun,
    "flowers": public_photos.read_flowers,
    "food101": public_photos.read_food101,
    "aircraft": public_photos.read_aircraft,
    "office31": public_photos.read_office31,
    "visda": public_photos.read_visda,
    "mnist-5k": digits.read_digits,
    "optical-digits": digits.read_optical_digits,
    "letters": digits.read_letters,
    "photo-crops": digits.read_photo_crops,
}
"""The readers by name. Each takes the data root and the framing, and then the other keys of the source's table."""
PART_KEYS = ("split", "version", "domain", "folders")


class Source(NamedTuple):
    name: str
    reader: str
    options: dict[str, Any]
    labels: bool

    def read(self, root: Path, framing: Framing) -> Images:
        images = READERS[self.reader](root, framing, **self.options).prefixed(f"{self.name}/")
        return images if self.labels else images.once().unlabelled()


class Need(NamedTuple):
    dataset: str
    present: bool
    remedy: str
    optional: bool = False


def source_of(name: str, tables: Mapping[str, Mapping[str, Any]]) -> Source:
    check_known("source", [name], tables)
    given = dict(tables[name])
    kind = str(given.pop("reader", "files"))
    labels = convert(given.pop("labels", True), bool, "labels", "source key")
    check_known("reader", [kind], READERS)
    parameters = list(inspect.signature(READERS[kind]).parameters.values())[2:]
    options = {each.name: each.default for each in parameters if each.kind != each.KEYWORD_ONLY}
    check_known(f"key of the source {name!r}:", given, ["reader", "labels", *options])
    hints = get_type_hints(getattr(READERS[kind], "func", READERS[kind]))
    options |= {key: convert(value, hints[key], key, "source key") for key, value in given.items()}
    for key, value in options.items():
        if value is inspect.Parameter.empty:
            raise OdstError(f"The source {name!r} needs the key {key!r}. Add it.")
    return Source(name, kind, options, labels)


def needs(manifest: Manifest, root: Path) -> list[Need]:
    """Every dataset or path that the manifest reads, without reading it."""
    parts: dict[str, list[str]] = {}
    found = []
    for source in (source_of(name, manifest.sources) for name in manifest.used_sources()):
        if source.reader == "files":
            path = root / Path(source.options["path"]).expanduser()
            present = path.exists() or any(glob.iglob(str(path)))  # noqa: PTH207 (the pattern may be absolute)
            found.append(Need(source.name, present, f"{path} does not exist. Check the path."))
        elif source.reader in catalogue.DATASETS:
            part = next((source.options[key] for key in PART_KEYS if key in source.options), "*")
            parts.setdefault(source.reader, []).extend([part] if isinstance(part, str) else part)
        if source.options.get("exclude_cifar"):
            parts["tiny-images-lists"] = list(public_arrays.TINY_LISTS)
    if manifest.corruptions in catalogue.DATASETS:
        parts[manifest.corruptions] = ["*"]
    for name, wanted in parts.items():
        missing = [part for part in wanted if not catalogue.find(name, root, part)]
        found.append(Need(name, not missing, catalogue.describe(name, *missing[:1]), name == manifest.corruptions))
    return found


def check_present(manifest: Manifest, root: Path) -> None:
    missing = [need.remedy for need in needs(manifest, root) if not (need.present or need.optional)]
    if missing:
        raise catalogue.not_there(root, missing)
