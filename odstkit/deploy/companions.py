"""The files that belong to a photo and lie beside it: its RAW file, its Live Photo video, and sidecars with edits."""

from pathlib import Path

RAW = "3fr arw cr2 cr3 crw dng erf iiq nef nrw orf pef raf raw rw2 rwl sr2 srw x3f"
ENDINGS = frozenset(f".{ending}" for ending in f"{RAW} mov mp4 aae dop on1 pp3 xmp".split())


class Companions:
    """Finds the companion files of photos, listing each folder only once."""

    def __init__(self) -> None:
        self._folders: dict[Path, dict[str, list[Path]]] = {}

    def of(self, photo: Path) -> dict[str, Path]:
        """A photo's companions, keyed by what follows its stem in their names, such as ".CR2" or ".jpg.xmp"."""
        if photo.parent not in self._folders:
            self._folders[photo.parent] = _by_stem(photo.parent)
        found = {file.name[len(photo.stem) :]: file for file in self._folders[photo.parent].get(photo.stem, ())}
        own = ("", photo.suffix.lower(), *ENDINGS)
        return {
            ending: file for ending, file in found.items() if ending.lower().removesuffix(file.suffix.lower()) in own
        }


def _by_stem(folder: Path) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for file in sorted(folder.iterdir()):
        if file.suffix.lower() in ENDINGS and file.is_file():
            for stem in {file.stem, Path(file.stem).stem}:
                found.setdefault(stem, []).append(file)
    return found
