"""Embed images and words with any encoder, save the embeddings, and find the nearest images."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from odstkit.api.datasets import tell_skipped
from odstkit.compute.device import choose_device
from odstkit.compute.distributed import main_or_worker
from odstkit.data import Images
from odstkit.data.readers import read_source
from odstkit.data.user_task import DEFAULTS
from odstkit.embeddings import embedder_for
from odstkit.embeddings.saved import write_embeddings
from odstkit.errors import OdstError, check_known
from odstkit.models.encoders import find_backbone, own
from odstkit.progress import say
from odstkit.recipe import View, resolve, without_int8
from odstkit.runs.loading import check_paths

SETTINGS = ("model", "image_size", "field_of_view", "precision")


class Encoder:
    """A model by its hub name or folder, or a module of your own. Give it to a run as `model` or `second_look`.

    Your module gets images (N, 3, image_size, image_size), scaled to 0..1 and then normalised by `mean` and `std`, and
    gives (N, width), or for regions a pair of that and a map of patches (N, channels, h, w). It sees the whole frame.
    With field_of_view="centre", an image's short side is resized to `image_size / crop`, and its centre is kept.
    """

    def __init__(
        self,
        model: "str | Path | nn.Module | Encoder" = str(DEFAULTS["model"]),
        image_size: int | None = None,
        *,
        mean: Sequence[float] = (0.0, 0.0, 0.0),
        std: Sequence[float] = (1.0, 1.0, 1.0),
        crop: float = 1.0,
        field_of_view: View = "frame",
        precision: str = "auto",
    ) -> None:
        if isinstance(model, nn.Module):
            if image_size is None or not (len(mean) == len(std) == 3 and min(std) > 0 and 0 < crop <= 1):
                raise OdstError(
                    "Your own encoder needs an image_size, three means, three stds above 0, and a crop up to 1."
                )
            model = own.register(model, image_size, mean=list(mean), std=list(std), crop=crop).name
        recipe = resolve(
            {}, {"model": model, "image_size": image_size, "field_of_view": field_of_view, "precision": precision}
        )
        if recipe.kind == "scratch":
            raise OdstError(f"{recipe.model} has no pretrained weights to embed with. Try facebook/dinov2-small.")
        self.model_name, self.image_size = recipe.model, recipe.image_size
        self.field_of_view = recipe.field_of_view
        self.backbone = find_backbone(recipe.model).viewing(recipe.field_of_view)
        self.framing = self.backbone.framing(recipe.image_size)
        self.embedder = embedder_for(self.backbone, recipe.image_size, choose_device(recipe.precision))

    def __repr__(self) -> str:
        return f"<Encoder {self.model_name}: {self.backbone.width} numbers from {self.framing.size} pixels a side>"

    @property
    def has_text(self) -> bool:
        return self.backbone.has_text

    def images(self, source: Any) -> "Embeddings":
        """Embed anything that `read_images` takes. Only the embeddings that the cache lacks are computed."""
        images = read_source(source, self.framing)
        for note in images.notes:
            say(note)
        if not len(images):
            tell_skipped(images.skipped, None)
            raise OdstError("Found no images to embed. Check the path.")
        return Embeddings(self, images)

    def texts(self, texts: str | Sequence[str]) -> np.ndarray:
        """Embed words as (texts, width), in the same space as the images. The model must have a text tower."""
        words = [texts] if isinstance(texts, str) else list(texts)
        with torch.no_grad():
            parts = [self.backbone.embed_texts(words[start : start + 64]).numpy() for start in range(0, len(words), 64)]
        return np.concatenate([np.empty((0, self.backbone.width), np.float32), *parts])


class Embeddings:
    """The embeddings of a source's images. `vectors` has a row for each of `ids`."""

    def __init__(self, encoder: Encoder, images: Images) -> None:
        self.encoder, self.images = encoder, images
        self.features = encoder.embedder.embed(images)

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        return f"<Embeddings: {len(self):,} images by {self.encoder.model_name}>"

    @property
    def ids(self) -> list[str]:
        return self.images.ids

    @property
    def vectors(self) -> np.ndarray:
        """The embeddings as the encoder gave them: (images, width) in float32."""
        return self.features.take(np.arange(len(self)))

    def nearest(self, like: Any = None, count: int = 20, *, text: str | Sequence[str] | None = None) -> pd.DataFrame:
        """Find the `count` images most like each query, by cosine. The columns are query, row, id and similarity.

        `like` is an embedding, several, or a source of images. `text` is words.
        """
        if (like is None) == (text is None) or count < 1:
            raise OdstError("Give either `like` or `text`, and a count of at least 1.")
        if text is not None:
            queries = self.encoder.texts(text)
        elif isinstance(like, np.ndarray | torch.Tensor) and like.ndim <= 2:
            queries = np.atleast_2d(torch.as_tensor(like).detach().cpu().numpy())
        else:
            queries = self.encoder.images(like).vectors
        if not len(queries) or queries.shape[1:] != self.features.shape or not np.isfinite(queries).all():
            raise OdstError(
                f"A query must be {self.features.shape[0]} finite numbers. These have the shape {queries.shape}."
            )
        rows, cosines = self.features.nearest(queries, count)
        found = {"query": np.repeat(np.arange(len(rows)), rows.shape[1]), "row": rows.ravel()}
        return pd.DataFrame(found | {"id": self.images.ids_at(rows.ravel()), "similarity": cosines.ravel()})

    def save(self, out: str | Path) -> None:
        """Write an .npz with the arrays `ids` and `embeddings`."""
        write_embeddings(checked_out(out), self.images, self.features, self.encoder.model_name)


def checked_out(out: str | Path) -> Path:
    """Return the path to save embeddings at. Raises if that would overwrite a file that odstkit did not write."""
    path = Path(out).expanduser()
    if path.suffix != ".npz":
        raise OdstError(f"Embeddings are saved as NumPy arrays. Choose a name that ends in .npz, not {out}.")
    if path.exists() and not (zipfile.is_zipfile(path) and _is_ours(path)):
        raise OdstError(f"{out} holds something else, which would be overwritten. Choose another file.")
    return path


def _is_ours(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return set(archive.namelist()) == {"ids.npy", "embeddings.npy", "format.npy", "model.npy"}


def embed(path: Any, out: str | Path | None = None, **settings: Any) -> Embeddings:
    """Embed a source's images, and perhaps save them. The settings are model, image_size, field_of_view and precision.

    Under torchrun, the ranks share the work, and rank 0 saves.
    """
    settings = without_int8(settings)
    check_known("setting for embedding", settings, SETTINGS)
    if out is not None:
        checked_out(out)
    check_paths(path)
    encoder = Encoder(**settings)

    def work() -> Images:
        found = encoder.images(path)
        tell_skipped(found.images.skipped, out)
        if out is not None:
            found.save(out)
            say(f"Embedded {len(found):,} images with {encoder.model_name}: {out}")
        return found.images

    return Embeddings(encoder, main_or_worker(work, lambda *job: None))
