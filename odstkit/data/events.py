"""Events: the photos of one burst, or the frames of one stretch of a video.

An image that belongs to neither, or whose time cannot be trusted, is an event alone.
"""

from functools import cached_property

import numpy as np

from odstkit.data.capture import ABSURD_TIME, CAPTURE, NO_TIME, STILL, YEARS
from odstkit.data.images import Images
from odstkit.errors import OdstError

EVENT_GAP = 5.0
"""The most seconds between neighbouring photos of a burst. The folds of stored runs rely on this value."""
MAX_SECONDS, MAX_IMAGES = 30, 50
"""A longer event is cut into equal parts, so that neither a long video nor a time-lapse is one event."""
MOST_AT_ONCE = 10
"""A clock has stopped if it gives one time to more photos than this."""
MOST_IF_ALL = 3
"""A clock has also stopped if it gives one time to all of its photos, and they are more than this."""
DAY = 86_400_000


class Timeline:
    """The images that have a date or come from a video, in order of folder, camera and time.

    Cameras without a serial number are told apart by folder. Without `by_folder`, only the images' content matters.
    """

    def __init__(self, images: Images, by_folder: bool = True) -> None:
        self.images = images
        rows, captures = _dated_or_filmed(images)
        folder = images.folders_at(rows)[0] if by_folder else np.zeros(len(rows), np.int64)
        clock = np.where(captures["offset"] == STILL, captures["time"], captures["offset"])
        hashes = images.hashes_at(rows)
        order = np.lexsort((hashes, clock, captures["camera"], folder))
        self.rows, self._captures = rows[order], captures[order]
        self._clock, self._hashes = clock[order], hashes[order]
        self._new_camera = _changes(folder[order]) | _changes(self._captures["camera"])
        self._still = self._captures["offset"] == STILL

    @cached_property
    def _wrong(self) -> np.ndarray:
        """A mask of the images whose date is absurd, or comes from a clock that has stopped."""
        new_time = self._new_camera | _changes(self._clock)
        distinct = new_time | _changes(self._hashes)  # Copies of a file count once.
        at_once, of_camera = (_totals(starts, distinct) for starts in (new_time, self._new_camera))
        stopped = (at_once > MOST_AT_ONCE) | ((at_once == of_camera) & (at_once > MOST_IF_ALL))
        return (self._captures["time"] == ABSURD_TIME) | (stopped & self._still)

    @property
    def _dated(self) -> np.ndarray:
        return ~self._wrong & (self._captures["time"] != NO_TIME)

    def times(self) -> np.ndarray:
        """When each image was taken, as datetime64[ms] on its camera's clock. NaT where that is not known."""
        times = np.full(len(self.images), np.datetime64("NaT", "ms"))
        times[self.rows[self._dated]] = self._captures["time"][self._dated].astype("datetime64[ms]")
        return times

    def starts(self, gap: float = EVENT_GAP) -> np.ndarray:
        """A mask over `rows` of the images that begin an event."""
        if not 0 <= gap <= MAX_SECONDS:
            raise OdstError(f"The gap within a burst must be from 0 to {MAX_SECONDS} seconds, not {gap}.")
        if not gap:
            return np.ones(len(self.rows), bool)
        alone = self._still & (self._wrong | (self._clock % DAY == 0))  # Midnight exactly is a date without a time.
        pause = self._still & (np.diff(self._clock, prepend=0) > 1000 * gap)
        starts = self._new_camera | pause | alone | np.roll(alone, 1)
        starts = _cut(starts, self._clock, 1000 * MAX_SECONDS)
        return _cut(starts, np.arange(len(starts)), MAX_IMAGES - 1)

    def events(self, gap: float = EVENT_GAP) -> np.ndarray:
        """Each image's event, numbered from 0 in the order of their first rows. With a `gap` of 0, each is alone."""
        first = np.arange(len(self.images))
        first[self.rows] = _least(self.starts(gap), self.rows)
        return (np.cumsum(first == np.arange(len(first))) - 1)[first]

    def event_hashes(self) -> np.ndarray:
        """For each of `rows`, the lowest content hash in its event."""
        return _least(self.starts(), self._hashes)

    def notes(self) -> list[str]:
        """A sentence on the images without a usable date. A source that has no dates at all needs none."""
        wrong, missing = self.rows[self._wrong], len(self.images) - self._dated.sum() - self._wrong.sum()
        parts = []
        if len(wrong):
            parts.append(
                f"{len(wrong):,} with a date outside {YEARS[0]} to {YEARS[-1]} or from a reset or stopped clock, "
                f"such as {self.images.ids_at(wrong.min(keepdims=True))[0]}"
            )
        if missing and (len(wrong) or self._dated.any()):
            parts.append(f"{missing:,} with no date")
        effect = "Such a photo joins no burst, and a limit by date leaves it out."
        return [f"Images without a usable capture time: {', and '.join(parts)}. {effect}"] if parts else []


def _dated_or_filmed(images: Images) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the captures of the images that have a date, however absurd, or are frames of a video."""
    found = [(np.empty(0, np.int64), np.empty(0, CAPTURE))]
    if any(shard.table is not None for shard in images.shards):  # A mapped array has no headers, and may be huge.
        for rows in images.blocks():
            captures = images.captures_at(rows)
            kept = (captures["time"] != NO_TIME) | (captures["offset"] != STILL)
            found.append((rows[kept], captures[kept]))
    return np.concatenate([rows for rows, _ in found]), np.concatenate([captures for _, captures in found])


# In the helpers below, `starts` is a mask of the places at which a run of values begins.


def _changes(values: np.ndarray) -> np.ndarray:
    starts = np.ones(len(values), bool)
    starts[1:] = values[1:] != values[:-1]
    return starts


def _over_runs(reduce: np.ufunc, starts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each place, the reduction of its run's values."""
    return reduce.reduceat(values, np.flatnonzero(starts))[np.cumsum(starts) - 1]


def _least(starts: np.ndarray, values: np.ndarray) -> np.ndarray:
    return _over_runs(np.minimum, starts, values)


def _totals(starts: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return _over_runs(np.add, starts, mask.astype(np.int64))


def _cut(starts: np.ndarray, positions: np.ndarray, longest: int) -> np.ndarray:
    """Cut each run into equal parts, so that in none do the `positions` lie more than `longest` apart."""
    along = positions - _least(starts, positions)
    span = _over_runs(np.maximum, starts, along) + 1
    parts = -(-span // (longest + 1))
    return starts | _changes(along * parts // span)
