"""How regions are prepared for a linear head: centred, damped in their most varied directions, and of unit length.

A few directions, which tell the broad kinds of scenery apart, hold most of the variance of a pool's regions. Undamped,
they drown out what sets a subject apart from its look-alikes.
"""

from dataclasses import dataclass

import numpy as np

NUMBERS_A_DIRECTION = 12
"""One direction is damped for every so many numbers of a region."""


@dataclass(frozen=True, eq=False)
class RegionScaling:
    centre: np.ndarray
    directions: np.ndarray
    """The leading principal components, as (width, count)."""
    gains: np.ndarray
    """The factor for each, which brings its variance down to that of the last."""

    @classmethod
    def of(cls, regions: np.ndarray) -> "RegionScaling":
        """Fit it to a sample of a pool's regions, as unit vectors (images, regions, width)."""
        vectors = regions.reshape(-1, regions.shape[2])
        centre, count = (
            vectors.mean(axis=0, dtype=float).astype(np.float32),
            -(-vectors.shape[1] // NUMBERS_A_DIRECTION),
        )
        centred = vectors - centre
        variances, directions = np.linalg.eigh(centred.T @ centred)
        variances = variances[-count:].clip(min=1e-4 * variances[-1] + 1e-12)
        return cls(centre, directions[:, -count:].copy(), np.sqrt(variances[0] / variances))

    def damped(self, vectors: np.ndarray) -> np.ndarray:
        rows = vectors.reshape(-1, len(self.centre))
        return (rows - (rows @ self.directions * (1 - self.gains)) @ self.directions.T).reshape(vectors.shape)

    @property
    def matrix(self) -> np.ndarray:
        """The damping as one matrix, for `models.regions.region_products`."""
        return self.damped(np.eye(len(self.centre), dtype=np.float32))

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return unit(self.damped(vectors - self.centre))

    def products(self, vectors: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """`self(unit(vectors)) @ weight` for (N, width), in a third of the time, since it writes no copy of them."""
        columns = np.column_stack([self.directions, self.damped(weight), self.centre])
        own_lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(min=1e-12)
        along = vectors @ columns / own_lengths[:, None] - self.centre @ columns
        squares = 1 - 2 * along[:, -1] - self.centre @ self.centre - along[:, :-2] ** 2 @ (1 - self.gains**2)
        return along[:, -2] / np.sqrt(squares.clip(min=1e-6))


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale the last axis to unit length, in place."""
    vectors /= np.sqrt(np.einsum("...i,...i->...", vectors, vectors)).clip(min=1e-12)[..., None]
    return vectors
