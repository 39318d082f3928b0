"""What an export records of each of its images."""

from dataclasses import dataclass
from typing import NamedTuple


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
