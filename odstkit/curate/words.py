"""From words to a first page. A text model is too slow for a whole pool, so it sees a few images of every kind."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from odstkit.compute.device import Device
from odstkit.curate.pool import AnyEmbedder, EmbeddedPool
from odstkit.embeddings import Embedder
from odstkit.errors import Damaged, OdstError
from odstkit.models.encoders import find_backbone
from odstkit.storage.files import digest, read_arrays, write_arrays

PROMPT = "this is a photo of {}."
KINDS, CLUSTERED = 128, 20_000
CLOSER_LOOKS = (40, 32)
"""After one image of each cluster, the text model sees batches of these sizes of the most promising images."""
RIDGE = 1.0
KEPT = 200


def text_embedder(name: str, own: AnyEmbedder, device: Device) -> Embedder:
    """The search's own encoder if it reads words, and otherwise the text model."""
    if isinstance(own, Embedder) and own.backbone.has_text:
        return own
    remedy = "Give an example photo with --like instead, or name a text model with --set text_model=NAME."
    try:
        backbone = find_backbone(name).viewing(own.backbone.view)
    except OdstError as error:
        raise OdstError(f"Words need a text model, and there is none at hand. {error} {remedy}") from None
    if not backbone.has_text:
        raise OdstError(f"{name} cannot read words. {remedy}")
    return Embedder(backbone, None, device)


def best_matches(words: str, pool: EmbeddedPool, embedder: Embedder, has_all: bool) -> np.ndarray:
    """The pool rows that match the words, best first. `has_all` says that `embedder` has embedded the whole pool."""
    with torch.no_grad():
        [text] = embedder.backbone.embed_texts([PROMPT.format(words.strip().rstrip(".").lower())]).numpy()

    def similarity(rows: np.ndarray) -> np.ndarray:
        features = embedder.embed(pool.images.subset(rows), "images to compare with the words")
        blocks = (features.take(places) for places in np.array_split(np.arange(len(rows)), len(rows) // 8192 + 1))
        return np.concatenate([block @ text / np.linalg.norm(block, axis=1) for block in blocks])

    embedded = pool.by_hash.distinct[pool.embedded[pool.by_hash.distinct]]
    if has_all or len(embedded) <= KINDS + sum(CLOSER_LOOKS):
        return embedded[np.argsort(-similarity(embedded), kind="stable")[:KEPT]]
    rows = _one_of_each_kind(pool, embedded[:CLUSTERED])
    scores = similarity(rows)
    for count in CLOSER_LOOKS:
        promise = pool.products(_direction(pool.take(rows), scores)[None])[0]
        unseen = embedded[~np.isin(embedded, rows)]
        new = unseen[np.argsort(-promise[unseen], kind="stable")[:count]]
        rows, scores = np.append(rows, new), np.append(scores, similarity(new))
    return rows[np.argsort(-scores, kind="stable")[:KEPT]]


def _one_of_each_kind(pool: EmbeddedPool, rows: np.ndarray) -> np.ndarray:
    from sklearn.cluster import KMeans

    inputs = pool.take(rows)
    centres = KMeans(KINDS, init=inputs[:KINDS], n_init=1, max_iter=10).fit(inputs).cluster_centers_
    return np.unique(rows[(inputs @ centres.T).argmax(axis=0)])


def _direction(inputs: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The direction in the pool's own embedding in which matches get better, by ridge regression."""
    centred = inputs - inputs.mean(axis=0)
    weights = np.linalg.solve(centred @ centred.T + RIDGE * np.eye(len(inputs)), scores - scores.mean())
    return (weights @ centred).astype(np.float32)


class SavedMatches:
    """The folder `words`, which keeps the matches so that the text model runs only once."""

    def __init__(self, search: Path, text_model: str) -> None:
        self.path, self.text_model = search / "words", text_model

    def _file(self, words: str) -> Path:
        return self.path / f"{digest(words, self.text_model)}.npz"

    def save(self, words: str, pool: EmbeddedPool, rows: np.ndarray) -> None:
        write_arrays(self._file(words), {"hashes": pool.by_hash.hashes[rows], "among": pool.count})

    def load(self, words: str, pool: EmbeddedPool) -> tuple[np.ndarray, int]:
        """The matches that the pool still has, and how many images they were chosen from: none if they are lost."""
        with suppress(Damaged):
            saved = read_arrays(self._file(words))
            rows = pool.by_hash.rows_of(saved["hashes"])
            return rows[pool.embedded[rows]], int(saved["among"])
        return np.empty(0, np.int64), 0
