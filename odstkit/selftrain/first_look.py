"""The first of two looks: a linear head on the cheap encoder, which passes only the best candidates on to a larger one.

Held-out labelled images go through the same filter as the pool's. So the purity estimate sees how much it loses.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from odstkit.embeddings import Features
from odstkit.models.model import Model, Standardise
from odstkit.stages import Curves, HeldOut, Scores
from odstkit.stages.evidence import Evidence

FEWEST, PASSED_PER_RELEVANT = 1000, 2.5
"""At least this many images are passed on, and at least this many for each relevant one.

The second look learns from them what an outlier is. Among few, or mostly relevant ones, it would rank outliers first.
"""


def shortlist_size(pool: int, share: float, relevant: float = 0) -> int:
    return min(pool, max(FEWEST, round(share * pool), round(PASSED_PER_RELEVANT * relevant)))


@dataclass(frozen=True, eq=False)
class FirstLook:
    weights: Mapping[str, np.ndarray]
    """The weights of the head for new images, which is the mean of the cross-fitted heads."""
    cut: float
    """The score from which that head passes an image on."""
    passed: Mapping[str, np.ndarray]
    """A mask of the images that are passed on, for each of the task's sets and for the "known" images."""

    @classmethod
    def of(cls, heads: Sequence[Model], held: HeldOut, sets: Mapping[str, Features], share: float) -> "FirstLook":
        """Set the cut from the cross-fitted `held`, whose known images are the labelled, then the validation ones."""
        states = [head.state_dict() for head in heads]
        weights = {name: torch.stack([each[name] for each in states]).mean(dim=0).cpu().numpy() for name in states[0]}
        pool, known = held.pool, held.known
        look, evidence = cls(weights, -np.inf, {}), Evidence.of(held)
        count = shortlist_size(len(pool), share, Curves.of(evidence).right / held.right.mean() if evidence else 0)
        scores = {role: _top(look.scores(features)) for role, features in sets.items()}
        held_scores = _top(pool)
        cut = np.sort(scores["pool"])[-count] if count < len(pool) else -np.inf
        held_cut = np.sort(held_scores)[-count] if count < len(pool) else -np.inf
        passed = {role: each >= cut for role, each in scores.items()}
        passed |= {"pool": held_scores >= held_cut, "known": _top(known) >= held_cut}
        passed["labelled"], passed["validation"] = np.split(passed["known"], [len(sets["labelled"])])
        return cls(weights, float(cut), passed)

    def head(self) -> Model:
        outputs, width = self.weights["head.weight"].shape
        with torch.random.fork_rng([]):
            model = Model(Standardise(width), nn.Sequential(), width, outputs)
        model.load_state_dict({name: torch.tensor(value) for name, value in self.weights.items()})
        return model.eval().requires_grad_(False)

    def scores(self, features: Features, rows: np.ndarray | None = None) -> Scores:
        rows, head = np.arange(len(features)) if rows is None else rows, self.head()
        blocks = (torch.from_numpy(features.take(block)) for block in np.array_split(rows, len(rows) // 8192 + 1))
        return Scores(torch.cat([head(head.prepare(block)) for block in blocks]).numpy(), head.head.out_features - 1)

    def passes(self, features: Features) -> np.ndarray:
        return _top(self.scores(features)) >= self.cut

    def merged(self, second: np.ndarray, looked_at: np.ndarray, features: Features, rows: np.ndarray) -> np.ndarray:
        """The outputs for `rows`: the `second` look's where the mask `looked_at` is set, and this look's elsewhere."""
        found, first = np.zeros((len(rows), second.shape[1]), np.float32), self.scores(features, rows[~looked_at])
        found[looked_at], found[~looked_at, : first.classes] = second, first.logits[:, : first.classes]
        return found

    def arrays(self) -> dict[str, Any]:
        """The arrays to save. A set's mask goes by its number, since its name may not suit a file."""
        masks = {f"passed-{number}": mask for number, mask in enumerate(self.passed.values())}
        return {**self.weights, **masks, "cut": self.cut, "roles": np.array(list(self.passed))}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any]) -> "FirstLook":
        passed = {role: arrays.pop(f"passed-{number}") for number, role in enumerate(arrays.pop("roles").tolist())}
        cut = float(arrays.pop("cut"))
        return cls(arrays, cut, passed)


def _top(scores: Scores) -> np.ndarray:
    return np.concatenate([score for _, _, score in scores.blocks()])
