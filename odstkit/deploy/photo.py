"""What an export records of each of its images."""

from dataclasses import dataclass
from typing import NamedTuple

from odstkit.labels import Box


@dataclass(frozen=True)
class Photo:
    """Enough to list an exported image after its original has gone."""

    id: str
    label: str
    hash: int
    picture: int
    origin: str = "proposed"
    split: str = ""
    confidence: float | None = None
    score: float | None = None
    companion: str = ""
    """For a file that goes along with the image: what follows their common stem, such as ".xmp"."""


class Row(NamedTuple):
    """A row of the export's table. `file` is empty if the original could not be copied, and `problem` says why."""

    photo: Photo
    file: str
    problem: str = ""
    box: Box | None = None
    """Where in the image its class is."""
    drawn: bool = False
    """Whether a person gave the box. Otherwise it is the model's rough one."""
    simulated: bool = False
    """Whether its answer came from a dataset's true labels, and not from a person."""

    @property
    def box_origin(self) -> str:
        return "" if self.box is None else "drawn" if self.drawn else "model"

    @property
    def qualifier(self) -> str:
        """The word for a row whose class no person gave to that very image, or else an empty string."""
        if self.simulated:
            return "simulated"
        return self.photo.origin if self.photo.origin in ("event", "certified", "proposed") else ""
