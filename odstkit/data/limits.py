"""Limit a pool to some folders, or to a range of dates."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Any

import numpy as np

from odstkit.data.events import Timeline
from odstkit.data.images import Images
from odstkit.data.shard import as_text
from odstkit.errors import OdstError, unknown

MOMENT = re.compile(r"\d{4}(-\d\d(-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?)?)?", re.ASCII)
When = str | date | None


def within(images: Images, folders: str | Sequence[str] = (), since: When = None, until: When = None) -> np.ndarray:
    """A mask of the images that lie in or below any of the `folders`, and were taken from `since` to `until`.

    Both ends count in full: `until="2024-06"` includes all of June. A limit that leaves no image is refused.
    """
    folders = [folders] if isinstance(folders, str) else folders
    mask = _in_folders(images, folders) if folders else np.ones(len(images), bool)
    if not (since or until):
        return mask
    start = _period(since)[0] if since else np.datetime64("0001")
    end = _period(until)[1] if until else np.datetime64("9999")
    if start >= end:
        raise OdstError(f"The first date, {since}, is after the last, {until}. Swap them.")
    times, where = Timeline(images).times(), " in those folders" if folders else ""
    known = times[mask & ~np.isnat(times)]
    if not len(known):
        raise OdstError(f"No image{where} has a usable capture time, so none can be chosen by date. Give no dates.")
    mask &= (times >= start) & (times < end)
    if not mask.any():
        first, last = np.datetime_as_string([known.min(), known.max()], "D")
        raise OdstError(f"No image{where} was taken between those dates. Give dates from {first} to {last}.")
    return mask


def folder_names(images: Images) -> list[str]:
    """Every folder that holds images, at any depth, as `within` takes them."""
    return _with_parents(images.folders_at(np.arange(len(images)))[1])


def _with_parents(folders: Sequence[str]) -> list[str]:
    return sorted({folder[: slash.start()] for folder in folders for slash in re.finditer("/", folder)} - {""})


def _in_folders(images: Images, wanted: Sequence[str]) -> np.ndarray:
    numbers, folders = images.folders_at(np.arange(len(images)))
    known = _with_parents(folders)
    if not known:
        raise OdstError("The pool has no subfolders, so it cannot be limited by folder. Give no folder.")
    names = [as_text(str(name)).replace("\\", "/").removeprefix("./").rstrip("/") for name in wanted]
    absent = [name for name in names if name not in known]
    if absent:
        raise unknown("folder of the pool", absent[0], known)
    starts = tuple(f"{name}/" for name in names)
    return np.array([folder.startswith(starts) for folder in folders])[numbers]


def _period(when: str | date) -> tuple[np.datetime64, np.datetime64]:
    """The start of a year, month, day, minute or second, and the start of the next."""
    text = str(when.replace(tzinfo=None) if isinstance(when, datetime) else when).strip()
    if MOMENT.fullmatch(text):
        with suppress(ValueError):
            start = np.datetime64(text)
            unit: Any = np.datetime_data(start.dtype)
            return start, start + np.timedelta64(1, unit)
    raise OdstError(f"{text!r} is no date. Write it as 2024, 2024-06, 2024-06-30 or 2024-06-30 18:00.")
