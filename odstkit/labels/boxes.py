"""A place in an image: a box around the subject, or a click on it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from odstkit.errors import OdstError

SLACK = 1e-6
"""A box may pass the image's edge by this share of its side, which is only rounding."""


class Box(NamedTuple):
    """The corners are shares of the upright image's width and height, so a box survives resizing."""

    x0: float
    y0: float
    x1: float
    y1: float

    @property
    def is_click(self) -> bool:
        """Whether it is a single point, which says where the subject is but not how large."""
        return (self.x0, self.y0) == (self.x1, self.y1)

    @classmethod
    def of(cls, given: Any, what: str, size: tuple[float, float] | np.ndarray = (1, 1)) -> Box:
        """Check (x0, y0, x1, y1) or a click (x, y), in the pixels of an image of this width and height, or in shares.

        `what` names the image in an error.
        """
        try:
            numbers = np.array(given, float)
        except (TypeError, ValueError):
            numbers = np.empty(0)
        if numbers.shape not in ((2,), (4,)) or not np.isfinite(numbers).all():
            raise OdstError(
                f"The box of {what} must be four numbers (x0, y0, x1, y1) or a point (x, y): not {given!r}."
            )
        shown = ", ".join(f"{number:g}" for number in numbers)
        corners = numbers.reshape(-1, 2) / size
        if len(corners) == 2 and np.any(corners[1] <= corners[0]):
            raise OdstError(
                f"The box ({shown}) of {what} is empty. Give its left, top, right and bottom, not a width and a height."
            )
        if corners.min() < -SLACK or corners.max() > 1 + SLACK:
            raise OdstError(
                f"The box ({shown}) is not inside {what}, which reaches from (0, 0) to ({size[0]:g}, {size[1]:g}) "
                "when it is upright. Correct the box."
            )
        return cls(*corners[[0, -1]].clip(0, 1).ravel().tolist())

    def checked(self, what: str) -> Box:
        """The same box in plain numbers, or an error if it is empty or outside the image."""
        return Box.of(self[:2] if self.is_click else self, what)
