"""The TIFF files of a source, taken together: each page of a document is an image, and all share one scale.

The first page goes by the file's name. The others are called `scan.tif#page=2`, and so on.
"""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import groupby, product

import numpy as np
from PIL import Image

from odstkit.data import tiff
from odstkit.data.containers import Container, Content, Entry
from odstkit.data.decode import as_viewed
from odstkit.data.parallel import in_parallel
from odstkit.errors import Damaged
from odstkit.progress import progress
from odstkit.storage.files import cache_root, digest, read_json, write_json

PAGE = "#page="


def surveyed(container: Container, entries: list[Entry]) -> tuple[list[Entry], tiff.Ranges]:
    """The entries with one more for each further page, and the ranges that hold all of their values."""
    tiffs = container.tiffs(entries)
    if not tiffs:
        return entries, {}
    surveys = _surveys(container, tiffs)
    paged: list[Entry] = []
    for name, group in groupby(entries, lambda entry: entry.name):
        pages = [f"{name}{PAGE}{index + 1}" for index in surveys[name].more_pages] if name in surveys else []
        paged += [entry._replace(name=page) for page, entry in product([name, *pages], group)]
    return paged, tiff.widest(survey.ranges for survey in surveys.values())


def _surveys(container: Container, entries: list[Entry]) -> dict[str, tiff.Survey]:
    """Survey each TIFF file. Only those that are new or changed since the last call are read."""
    path = cache_root() / "tiffs-1" / f"{digest(container.origin)}.json"
    saved = {}
    with suppress(Damaged):
        saved = read_json(path)
    new = list({entry.name: entry for entry in entries if saved.get(entry.name, [None])[0] != entry.stamp}.values())
    if new:
        found = in_parallel(_survey, container.read([entry.name for entry in new]))
        with progress(f"Measuring the TIFF files of {container.path.name}", len(new), "files") as bar:
            for entry, survey in zip(new, found, strict=False):
                saved[entry.name] = [entry.stamp, *survey] if survey else [None, [], {}]
                bar.update()
        write_json(path, saved)
    return {entry.name: tiff.Survey(*saved[entry.name][1:]) for entry in entries}


def _survey(content: Content) -> tiff.Survey | None:
    """Survey one file. Return None if it could not be read, so that it is tried again."""
    if not isinstance(content, bytes):
        return None
    with suppress(Exception):  # Decoding meets the same fault, and says why the file is skipped.
        return tiff.survey(content)
    return tiff.Survey([], {})


def document_of(name: str) -> str:
    """The name without its page, if it has one."""
    return re.sub(rf"{PAGE}\d+$", "", name) if PAGE in name else name


def read_pages(container: Container, names: Sequence[str]) -> Iterator[Content]:
    """As `container.read`, but a further page of a document comes as its pixels."""
    groups = [(file, list(group)) for file, group in groupby(names, document_of)]
    for (file, group), content in zip(groups, container.read([file for file, _ in groups]), strict=False):
        if group == [file] or not isinstance(content, bytes):
            yield from [content] * len(group)
            continue
        document = cache(partial(Image.open, io.BytesIO(content), formats=["TIFF"]))
        for name in group:
            try:
                page = content if name == file else _page(document(), int(name.rpartition(PAGE)[2]))
            except Exception as error:  # Codecs raise many kinds of error, and one bad page must not end a run.
                yield ValueError(f"cannot be decoded: {error}")
            else:
                yield page


def _page(document: Image.Image, number: int) -> np.ndarray:
    document.seek(number - 1)
    return np.asarray(as_viewed(document.copy(), []))
