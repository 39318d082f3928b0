"""A task on a researcher's own tensors and datasets. Images are read when they are needed, and never stored."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import IterableDataset, StackDataset, TensorDataset

from odstkit.data.images import Images
from odstkit.data.shard import Shard
from odstkit.data.task import Task
from odstkit.data.user_task import split
from odstkit.errors import OdstError, check_known, some
from odstkit.metrics import OUTLIER, UNKNOWN
from odstkit.progress import progress, say

ROLES = ("labelled", "validation", "pool", "test", "ood_validation", "ood_test")
DEFAULTS = {"augment": "none", "noise": 0.0}
"""The datasets do their own augmenting."""
VIEWS = {
    "plain": ("plain", "weak", "strong"),
    "weak": ("weak", "plain", "strong"),
    "strong": ("strong", "weak", "plain"),
}
"""For each view of a set, the datasets that serve it, in order of preference."""
ALIASES = {"noisy": "weak", "randaugment": "strong"}


def seed_host(seed: int) -> None:
    """Seed the generators that a transform may draw from: Python's, NumPy's and torch's on the CPU."""
    random.seed(seed)
    np.random.seed(seed % (1 << 32))
    torch.default_generator.manual_seed(seed)


@contextmanager
def own_host_randomness() -> Iterator[None]:
    """Put the generators that `seed_host` seeds back as they were, after the block."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([]):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


class LiveShard:
    """Takes the place of a packed `Shard`. `given` is one source of images, or a dict of sources by view.

    A source is a dataset, an array of images, or a pair of arrays (images, labels).
    """

    has_pixels = True
    shape: tuple[int, ...] = ()

    def __init__(self, role: str, given: Any) -> None:
        self.role = role
        sources = dict(given) if isinstance(given, Mapping) else {"plain": given}
        if not sources or sources.keys() - VIEWS.keys():
            raise OdstError(f"The {role} set is a dict of {some(sources)}. Give datasets by view: {some(VIEWS)}.")
        self.sources = {view: self._checked(source) for view, source in sources.items()}
        if len({len(source) for source in self.sources.values()}) > 1:
            raise OdstError(f"The views of the {role} set differ in length. Give the same images in the same order.")
        # Random transforms give an image no fixed content, so it is known by its place.
        self._keys = np.random.default_rng(list(role.encode())).integers(1 << 63, size=len(self), dtype=np.uint64)
        self.shape = tuple(self.read(np.arange(1), "plain")[0].shape)

    def _checked(self, source: Any) -> Any:
        if isinstance(source, tuple) and len(source) == 2:
            images, labels = source
            if len(images) != len(labels):
                counts = f"{len(images):,} images and {len(labels):,} labels"
                raise OdstError(f"The {self.role} set has {counts}. Give one label an image.")
            both_tensors = isinstance(images, Tensor) and isinstance(labels, Tensor)
            source = TensorDataset(images, labels) if both_tensors else StackDataset(images, labels)
        source = TensorDataset(source) if isinstance(source, Tensor) else source
        indexed = hasattr(source, "__getitem__") and hasattr(source, "__len__")
        if isinstance(source, str | IterableDataset) or not indexed:
            raise OdstError(
                f"The {self.role} set is a {type(source).__name__}. Give a dataset with a length, a tensor of "
                "images, or a pair (images, labels). For files, give a task from odstkit.load_task."
            )
        if not len(source):
            raise OdstError(f"The {self.role} set has no images. Check its dataset.")
        return source

    def __len__(self) -> int:
        return len(self.source("plain"))

    def view_for(self, view: str) -> str:
        """The name of the given source that serves a view which a method asks for."""
        check_known("view", [view], [*VIEWS, *ALIASES])
        return next(name for name in VIEWS[ALIASES.get(view, view)] if name in self.sources)

    def source(self, view: str) -> Any:
        return self.sources[self.view_for(view)]

    def hashes(self, rows: np.ndarray) -> np.ndarray:
        return self._keys[rows]

    pictures = hashes

    def read(self, rows: np.ndarray, view: str, afresh: bool = False) -> Tensor:
        """A float32 batch of these images. Random transforms repeat one draw for each image, unless `afresh`.

        Fresh draws follow from torch's generator.
        """
        source = self.source(view)
        if type(source) is TensorDataset:  # A subclass may transform its items.
            return self._checked_batch(source.tensors[0][torch.from_numpy(rows)])
        seed, images = int(torch.randint(1 << 62, ())) if afresh else 0, []
        with own_host_randomness():
            seed_host(seed)
            for row in rows.tolist():
                if not afresh:
                    seed_host(int(self._keys[row]))
                images.append(self._as_tensor(self._image_and_label(source[row])[0], row))
        return self._checked_batch(torch.stack(images))

    def _image_and_label(self, item: Any) -> tuple[Any, Any]:
        if isinstance(item, Mapping):
            if "image" not in item:
                raise OdstError(f"The {self.role} set's items have the keys {some(item)}. Call one of them 'image'.")
            return item["image"], item.get("label")
        if isinstance(item, tuple | list):
            return item[0], item[1] if len(item) > 1 else None
        return item, None

    def _as_tensor(self, image: Any, row: int) -> Tensor:
        """The image with its values as they are. A PIL image becomes (C, H, W), from 0 to 1."""
        if isinstance(image, Image.Image):
            from torchvision.transforms.functional import to_tensor

            image = to_tensor(image.convert("RGB") if image.mode == "P" else image)
        image = torch.from_numpy(image.copy()) if isinstance(image, np.ndarray) else image
        what = f"Image {row} of the {self.role} set"
        if not isinstance(image, Tensor):
            raise OdstError(f"{what} is a {type(image).__name__}. Give a float tensor or a PIL image.")
        if self.shape and image.shape != self.shape:
            raise OdstError(f"{what} has the shape {[*image.shape]}, and the first {[*self.shape]}. Resize them alike.")
        return image.as_subclass(Tensor)

    def _checked_batch(self, images: Tensor) -> Tensor:
        if not images.is_floating_point():
            raise OdstError(f"The {self.role} images are {images.dtype}. Give floats, scaled as the model wants them.")
        if self.shape and images.shape[1:] != self.shape:
            raise OdstError(f"The views of the {self.role} set differ in shape. Resize them alike.")
        if not images.isfinite().all():
            raise OdstError(f"The {self.role} images hold NaN or infinity. Check their normalisation.")
        return images.detach().to("cpu", torch.float32)

    def is_random(self) -> bool:
        """Whether the plain view has random transforms, judged by a few images."""
        rows = np.linspace(0, len(self) - 1, 24).astype(np.int64)
        return not torch.equal(self.read(rows, "plain"), self.read(rows, "plain", afresh=True))

    def labels(self) -> np.ndarray | None:
        """Each image's class number, or None if the items have no labels. It reads the set once."""
        source, labels = self.source("plain"), []
        if self._image_and_label(source[0])[1] is None:
            return None
        with progress(f"Reading the {self.role} set's labels", len(self), "images") as bar:
            for row in range(len(self)):
                label = self._image_and_label(source[row])[1]
                label = label.tolist() if hasattr(label, "tolist") else label
                if not isinstance(label, int | float) or label % 1:
                    raise OdstError(f"Image {row} of the {self.role} set has the label {label!r}. Give a class number.")
                labels.append(int(label))
                bar.update()
        return np.array(labels)

    def take(self, rows: np.ndarray) -> np.ndarray:
        raise OdstError("Comparing pixels needs a task from odstkit.load_task. Leave test_distance at 0.")

    def ids(self, rows: np.ndarray) -> list[str]:
        return [str(row) for row in rows]


def live_shards(images: Images) -> list[LiveShard]:
    """The live shards of a set. A packed set has none."""
    return [shard for shard in cast(Any, images.shards) if isinstance(shard, LiveShard)]


def live_task(given: Mapping[str, Any]) -> Task:
    """A task from its sets by role. Without a validation set, a quarter of the labelled images is held out."""
    given = {role: source for role, source in given.items() if source is not None}
    check_known("set", given, ROLES)
    if not given.keys() >= {"labelled", "pool"}:
        raise OdstError('A task needs the sets "labelled" and "pool". Give both.')
    if given.get("validation") is given["labelled"]:
        raise OdstError("The validation set is the labelled set. Give other images, or leave it out to hold some out.")
    shards = {role: LiveShard(role, source) for role, source in given.items()}
    for role, shard in shards.items():
        if shard.shape != shards["labelled"].shape:
            shapes = f"{[*shard.shape]}, and the labelled ones {[*shards['labelled'].shape]}"
            raise OdstError(f"The {role} images have the shape {shapes}. Give every set the same size and channels.")
    sets = {"labelled": _labelled(shards["labelled"])}
    classes = sets["labelled"].classes
    for role in given.keys() - {"labelled"}:
        sets[role] = _labelled(shards[role], classes) if role in ("validation", "test") else _unlabelled(shards[role])
    if "validation" not in sets:
        if min(sets["labelled"].counts().values()) < 2:
            raise OdstError("A class has one labelled image, so none can be held out. Add more, or a validation set.")
        held = split(sets["labelled"], copies="off")
        sets |= {"labelled": sets["labelled"].subset(~held), "validation": sets["labelled"].subset(held)}
    augmented = [role for role in ROLES[1:] if role in sets and live_shards(sets[role])[0].is_random()]
    if augmented:
        say(
            f"The {' and '.join(augmented)} images have random transforms, so each is scored on one fixed draw. "
            'To score them unaugmented, give their set as {"strong": augmented, "plain": unaugmented}.'
        )
    truth = shards["pool"].labels()
    if truth is not None:
        truth = np.where((truth >= UNKNOWN) & (truth < len(classes)), truth, OUTLIER)
    return Task(
        "in-memory",
        sets["labelled"],
        sets["validation"],
        sets["pool"],
        sets.get("test"),
        sets.get("ood_validation"),
        {"outliers": sets["ood_test"]} if "ood_test" in sets else {},
        truth,
        defaults=DEFAULTS,
        copies="off",
    )


def _unlabelled(shard: LiveShard) -> Images:
    return Images((cast(Shard, shard),), np.arange(len(shard)), np.full(len(shard), UNKNOWN, np.int32))


def _labelled(shard: LiveShard, classes: tuple[str, ...] = ()) -> Images:
    """A set whose labels are class numbers. Without `classes`, they are as many as its distinct labels."""
    labels = shard.labels()
    if labels is None:
        raise OdstError(f"The {shard.role} set has no labels. Give (image, label) items, or a pair (images, labels).")
    classes = classes or tuple(map(str, range(len(np.unique(labels)))))
    wrong = np.setdiff1d(labels, np.arange(len(classes)))
    if len(wrong):
        raise OdstError(
            f"The {shard.role} set has the label {some(wrong.tolist())}, but the {len(classes)} labelled classes must "
            f"be numbered from 0 to {len(classes) - 1}. Renumber them, or leave those images out."
        )
    return replace(_unlabelled(shard), labels=labels.astype(np.int32), classes=classes)
