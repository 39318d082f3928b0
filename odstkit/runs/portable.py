"""Paths inside a shared folder, which holds its own images and encoder. They are rewritten when it has moved."""

from pathlib import Path
from typing import Any

from odstkit.storage.files import read_json, write_json

PLACE = "shared.json"
"""The file that records where the folder was when its paths were last written."""
WITH_PATHS = ("search.json", "run.json", "task.json", "label-store.json")


def with_paths_moved(value: Any, moves: dict[str, str]) -> Any:
    """JSON content in which every path at or below a key of `moves` is at or below its value."""
    if isinstance(value, dict):
        return {key: with_paths_moved(each, moves) for key, each in value.items()}
    if isinstance(value, list):
        return [with_paths_moved(each, moves) for each in value]
    for old, new in moves.items():
        if isinstance(value, str) and value.startswith(old) and value[len(old) :][:1] in ("", "/", "\\"):
            return new + value[len(old) :].replace("\\", "/")
    return value


def move_paths(folder: Path, moves: dict[str, str]) -> None:
    for path in (folder / name for name in WITH_PATHS):
        if path.exists():
            write_json(path, with_paths_moved(read_json(path), moves))


def follow_move(folder: Path) -> None:
    """Rewrite a shared folder's paths if it has moved since they were written."""
    if not (folder / PLACE).is_file():
        return
    was, now = read_json(folder / PLACE)["at"], str(folder.resolve())
    if was != now:
        move_paths(folder, {was: now})
        write_json(folder / PLACE, {"at": now})
