"""Match the paths that a table gives with the files that are here, by their endings."""

import posixpath
import re
from collections.abc import Collection, Iterable
from urllib.parse import unquote

from odstkit.data.shard import as_text

Parts = tuple[str, ...]
ABSOLUTE = re.compile(r"[/\\~]|[a-zA-Z][a-zA-Z0-9]*:[/\\]")
"""Matches a path that starts at a root, a home folder, a drive or a server."""
LABEL_STUDIO = re.compile(r"^/data/local-files/\?d=|(?<=^/data/upload)/\d+/[0-9a-f]{8}-")
"""Matches the prefix that Label Studio puts before a file's own path or name."""


def by_ending(written: Collection[str], names: Iterable[str]) -> dict[str, list[str]]:
    """For each written path, the `names` that share the longest ending with it. It is found if there is just one.

    One of the two must be the whole ending of the other, since `site2/7.jpg` is not `site1/7.jpg`. Only where no path
    is matched so, as in a table from another computer, does an absolute path make do with less.
    """
    wanted = {path: _parts(_own_path(path)) for path in written if path}
    known = _endings(names, {parts[-1].casefold() for parts in wanted.values()})
    found = {path: _longest_match(parts, known) for path, parts in wanted.items()}
    whole = {path: matches for path, (matches, is_whole) in found.items() if is_whole}
    matched = whole or {path: matches for path, (matches, _) in found.items() if ABSOLUTE.match(path)}
    claims: dict[str, list[str]] = {}
    for path, matches in matched.items():
        if len(matches) == 1:
            claims.setdefault(matches[0], []).append(path)
    for name, paths in claims.items():  # Paths of different files must not all match one name.
        spelt = [_folded(wanted[path]) for path in paths]
        longest = max(spelt, key=len)
        if any(longest[-len(parts) :] != parts for parts in spelt):
            matched |= {path: [] for path in paths if wanted[path] != _parts(name)}
    return {path: matched.get(path, []) for path in written}


def _own_path(path: str) -> str:
    if "://" in path:
        return unquote(path.partition("?")[0])
    return unquote(LABEL_STUDIO.sub("/", path)) if LABEL_STUDIO.search(path) else path


def _parts(path: str) -> Parts:
    return tuple(posixpath.normpath(as_text(path).replace("\\", "/")).lstrip("/").split("/"))


def _folded(parts: Parts) -> Parts:
    return tuple(part.casefold() for part in parts)


def _endings(names: Iterable[str], last_parts: set[str]) -> dict[Parts, list[str]]:
    """The names that have each ending, with or without their file type. An empty first part marks a whole name."""
    found: dict[Parts, list[str]] = {}
    for name in names:
        *folders, file = as_text(name).casefold().split("/")
        for last in {file, file.rpartition(".")[0]} & last_parts:
            parts = ("", *folders, last)
            for start in range(len(parts)):
                found.setdefault(parts[start:], []).append(name)
    return found


def _longest_match(parts: Parts, known: dict[Parts, list[str]]) -> tuple[list[str], bool]:
    """The names that share the longest ending with a path, and whether that ending is a whole path or name."""
    for start in range(len(parts)):
        ending = parts[start:]
        names = known.get(_folded(ending), [])
        if names:
            whole = known.get(("", *_folded(ending)), [])
            same_case = [name for name in whole if _parts(name) == ending]
            return same_case or whole or names, bool(whole) or start == 0
    return [], False
