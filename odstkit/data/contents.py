"""Read images by name, whether each is a whole file, a page of a document or a frame of a video."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from odstkit.data.containers import Container, Content
from odstkit.data.tiff_sources import document_of, read_pages
from odstkit.data.video import read_frames
from odstkit.data.video_sources import split_frame


def file_of(name: str) -> str:
    """The file that holds the image of this name."""
    return split_frame(document_of(name))[0]


def read_contents(container: Container, names: Sequence[str]) -> Iterator[Content]:
    """As `container.read`, but pages and frames come as pixels. Neighbouring frames share one pass over their video."""
    for video, group in groupby(names, _video_of):
        if video:
            yield from read_frames(container.path / video, [split_frame(name)[1] or 0 for name in group])
        else:
            yield from read_pages(container, list(group))


def _video_of(name: str) -> str | None:
    file, time = split_frame(name)
    return None if time is None else file
