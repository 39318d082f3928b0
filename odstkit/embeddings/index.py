"""The images nearest to a query, by cosine: exact for a small set, and through a usearch graph for a large one."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from filelock import FileLock
from torch import Tensor

from odstkit.embeddings.features import Features
from odstkit.progress import progress
from odstkit.storage.cache import is_sound, replace_folder

EXACT_UP_TO = 100_000
BLOCK = 20_000
SAVE_EVERY = 200_000
CANDIDATES = 3
"""The graph holds 8-bit vectors. It is asked for this many times too many, which are then ranked exactly."""


class NeighbourIndex:
    """`keys` name the images' content. The graph is kept in `folder`, and only gains and loses what has changed."""

    def __init__(self, features: Features, keys: np.ndarray, folder: Path) -> None:
        self.features = features
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order]
        self._graph = self._updated_graph(folder) if len(features) > EXACT_UP_TO else None

    def _directions(self, rows: np.ndarray) -> Tensor:
        return F.normalize(torch.from_numpy(self.features.take(rows)))

    def _updated_graph(self, folder: Path) -> Any:
        from usearch.index import Index

        def save() -> None:
            replace_folder(folder, lambda draft: graph.save(str(draft / "graph.usearch")))

        graph = Index(ndim=self.features.shape[0], metric="cos", dtype="i8", expansion_add=64, expansion_search=256)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if is_sound(folder):
                graph.load(str(folder / "graph.usearch"))
            present = np.asarray(graph.keys, np.uint64)
            if len(gone := np.setdiff1d(present, self._keys)):
                graph.remove(gone)
            keys, first = np.unique(self._keys, return_index=True)
            new = np.flatnonzero(~np.isin(keys, present))
            with progress("Indexing", len(keys), "images", len(keys) - len(new)) as bar:
                for start in range(0, len(new), BLOCK):
                    if start and start % SAVE_EVERY == 0:
                        save()
                    part = new[start : start + BLOCK]
                    graph.add(keys[part], self._directions(self._order[first[part]]).numpy())
                    bar.update(len(part))
            if len(new) or len(gone):
                save()
        return graph

    def nearest(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For queries (Q, width): the rows (Q, count) with the nearest first, and their cosines."""
        directions, count = F.normalize(torch.tensor(queries, dtype=torch.float32)), min(count, len(self.features))
        everything = np.arange(len(self.features))
        if self._graph is None:
            return self._best_of(everything, directions, count)
        found = []
        for direction in directions:
            rows = self._rows_of(self._graph.search(direction.numpy(), CANDIDATES * count).keys)
            found.append(self._best_of(rows if len(rows) >= count else everything, direction[None], count))
        rows, cosines = map(np.concatenate, zip(*found, strict=True))
        return rows, cosines

    def _rows_of(self, keys: np.ndarray) -> np.ndarray:
        """Every row with one of these keys. Copies of an image share one."""
        spans = zip(*(np.searchsorted(self._keys, keys, side) for side in ("left", "right")), strict=True)
        return np.sort(np.concatenate([self._order[:0], *(self._order[start:end] for start, end in spans)]))

    def _best_of(self, rows: np.ndarray, directions: Tensor, count: int) -> tuple[np.ndarray, np.ndarray]:
        cosines, best = torch.empty(len(directions), 0), torch.empty(len(directions), 0, dtype=torch.long)
        for start in range(0, len(rows), BLOCK):
            block = rows[start : start + BLOCK]
            cosines = torch.cat([cosines, directions @ self._directions(block).T], dim=1)
            cosines, kept = cosines.topk(min(count, cosines.shape[1]))
            best = torch.cat([best, torch.from_numpy(block).expand(len(directions), -1)], dim=1).gather(1, kept)
        return best.numpy(), cosines.numpy()
