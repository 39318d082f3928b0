"""The videos of a source, as frames at a stated rate. A frame is named by its second: `clip.mp4#t=12.0`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import groupby, product
from pathlib import Path

from odstkit.data import video
from odstkit.data.capture import Capture
from odstkit.data.containers import Container, Entry, Listing, Skipped, Undecodable
from odstkit.data.shard import as_text
from odstkit.data.video import Survey, is_video
from odstkit.errors import Damaged, OdstError
from odstkit.progress import progress
from odstkit.storage.files import cache_root, digest, read_json, write_json

FRAME_RATE = 1.0
"""Frames a second, for a source that states no rate. Stored searches and runs rely on this value."""
MAX_RATE = 60
MAX_FRAMES = 20_000
"""The most frames that one video may give."""
LIVE_PHOTO_LENGTH = 4500
"""Up to this many milliseconds, a .mov or .mp4 file with a still's name is the motion of that still."""
FRAME = "#t="
FRAME_NAME = re.compile(rf"(.+){FRAME}(\d{{1,9}}(?:\.\d+)?)", re.DOTALL)


def checked_rate(rate: str | float) -> float:
    with suppress(ValueError):
        if 0 <= float(rate) <= MAX_RATE:
            return float(rate)
    raise OdstError(f"#fps={rate} is no rate of frames. Give frames a second up to {MAX_RATE}, or 0 to skip videos.")


def split_frame(name: str) -> tuple[str, int | None]:
    """The video and the milliseconds of a frame's name or id. Any other name comes back whole, with None."""
    found = FRAME_NAME.fullmatch(name) if FRAME in name else None
    return (found[1], round(1000 * float(found[2]))) if found and is_video(found[1]) else (name, None)


def frame_capture(name: str, capture: Capture, surveys: Mapping[str, Survey]) -> Capture:
    """An image's `capture`, with its video's date and key if it is a frame."""
    file, offset = split_frame(name)
    if offset is None or file not in surveys:
        return capture
    began = surveys[file].began
    return capture._replace(time=began + offset if began > 0 else began, camera=surveys[file].key, offset=offset)


def with_frames(container: Container, listing: Listing, rate: float) -> tuple[Listing, dict[str, Survey]]:
    """The listing with frames in the place of each video, and the videos' surveys."""
    videos = [entry for entry in listing.entries if is_video(entry.name)]
    if not videos:
        return listing, {}
    unread = Survey([], problem="videos are skipped with #fps=0")
    surveys = _surveys(container, videos, rate) if rate else {entry.name: unread for entry in videos}
    for name, still in _live_photos(listing.entries, surveys).items():
        surveys[name] = Survey([], problem=f"the motion of the Live Photo {as_text(still)}")
    entries: list[Entry] = []
    for name, group in groupby(listing.entries, lambda entry: entry.name):
        if name in surveys:
            frames = product(surveys[name].times, group)
            entries += [entry._replace(name=f"{name}{FRAME}{time / 1000}") for time, entry in frames]
        else:
            entries += group
    skipped = [Skipped(as_text(name), survey.problem) for name, survey in surveys.items() if survey.problem]
    read = sum(bool(survey.times) for survey in surveys.values())
    note = f"Videos read as frames, {rate:g} a second: {read:,}. For another rate, end the source with #fps=RATE."
    notes = [*listing.notes, note] if read else listing.notes
    return replace(listing, entries=entries, skipped=listing.skipped + skipped, notes=notes), surveys


def _live_photos(entries: list[Entry], surveys: Mapping[str, Survey]) -> dict[str, str]:
    """The still of each video that is the moving part of a phone's photo."""
    short = (name for name, survey in surveys.items() if survey.times and survey.length <= LIVE_PHOTO_LENGTH)
    motions = {name[:-4].lower(): name for name in short if name.lower().endswith((".mov", ".mp4"))}
    if not motions:
        return {}
    stills = (entry.name for entry in entries if entry.name.lower().endswith((".jpg", ".jpeg", ".heic")))
    stems = ((still.rpartition(".")[0].lower(), still) for still in stills)
    return {motions[stem]: still for stem, still in stems if stem in motions}


def _surveys(container: Container, entries: list[Entry], rate: float) -> dict[str, Survey]:
    """Survey each video. Only those that are new or changed since the last call are read."""
    path = cache_root() / "videos-1" / f"{digest(container.origin, rate)}.json"
    saved = {}
    with suppress(Damaged):
        saved = read_json(path)
    new = {entry.name: entry.stamp for entry in entries if saved.get(entry.name, [None])[0] != entry.stamp}
    if new:
        with progress(f"Measuring the videos of {container.path.name}", len(new), "files") as bar:
            for name, stamp in new.items():
                try:
                    saved[name] = [stamp, *_survey(container.path / name, rate)]
                except (ImportError, OSError) as error:  # The file is not at fault, so it is tried again.
                    saved[name] = [None, *Survey([], problem=getattr(error, "strerror", None) or str(error))]
                bar.update()
        write_json(path, saved)
    return {entry.name: Survey(*saved[entry.name][1:]) for entry in entries}


def _survey(path: Path, rate: float) -> Survey:
    try:
        return video.survey(path, rate, MAX_FRAMES)
    except Undecodable as error:
        return Survey([], problem=str(error))
    except (ArithmeticError, TypeError, ValueError) as error:  # A damaged header may give any numbers, or none.
        return Survey([], problem=f"cannot be decoded: {error}")
