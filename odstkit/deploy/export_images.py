"""Choose and name an export's image files: the selected images, and earlier ones that may have no other copy."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from odstkit.data import Images
from odstkit.data.fetch import SourceGone
from odstkit.data.originals import as_file, originals
from odstkit.data.video_sources import split_frame
from odstkit.deploy.companions import Companions
from odstkit.deploy.contents import Contents
from odstkit.deploy.export_folder import IMAGES, PROPOSED, REPLACED, SIDECAR, WITHDRAWN, Copy, ExportFolder
from odstkit.deploy.photo import Photo, Row
from odstkit.labels.answers import Shown
from odstkit.labels.verdict import Verdict
from odstkit.progress import progress
from odstkit.runs.tables import finite
from odstkit.storage.files import file_name, numbered

NEGATIVES = "none"
ONLY_COPY = "the original is missing or has changed, so this is the copy from an earlier export"
Files = dict[str, Copy]
"""An image's own file under "", and each of its companions under its ending."""


def read_originals(images: Images, rows: np.ndarray) -> Iterator[tuple[int, str, Files | Exception]]:
    """Yield each image's place in `rows`, its file ending, and its files or the error that reading them gave."""
    ids, companions = images.ids_at(rows), Companions()
    for place, source, content in originals(images, rows):
        if isinstance(content, Exception):
            yield place, "", content
            continue
        data, ending = as_file(ids[place], content)
        path = Path(source) if Path(source).is_absolute() and Path(source).is_file() else None
        beside = {each: Copy.of(file) for each, file in companions.of(path).items()} if path else {}
        yield place, ending, {"": Copy.of(path, data)} | beside


def _stem(id: str) -> str:
    """The name of an image's file, without the ending. A frame's has its second, as in `clip-t12.0`."""
    file, time = split_frame(id)
    return file_name(PurePosixPath(file).stem) + ("" if time is None else f"-t{time / 1000}")


class Draft:
    """Fills an `ExportFolder` with images. A file name that one picture has had is never given to another."""

    def __init__(
        self, folder: ExportFolder, classes: Sequence[str], certified: set[str], training_set: bool, sidecars: bool
    ) -> None:
        """The proposed images of the `certified` classes are kept apart from the others.

        If the export has `sidecars` of its own, those of the originals make way: NAME.xmp becomes NAME.xmp_original.
        """
        self.certified, self.sidecars = certified, sidecars
        self.folder, self.training_set, self.rows = folder, training_set, list[Row]()
        self._homes, self._taken = dict[str, str](), {name.casefold() for name in folder.others() - folder.changed}
        negatives = next(name for name in numbered(NEGATIVES) if name not in map(str.casefold, classes))
        self.labels = [*classes, negatives]
        for label in self.labels:
            self._home(label)
        written = folder.record.get("checksums", {}) | folder.untouched
        self._taken |= {name.casefold() for name in written}
        self._names: dict[tuple[PurePosixPath, str], list[str]] = {}
        for name, checksum in written.items():
            self._names.setdefault((PurePosixPath(name).parent, checksum), []).append(name)
        self._versions: dict[int, list[str]] = {}
        for name, photo in folder.earlier.items():
            self._versions.setdefault(photo.picture, []).append(name)

    def _home(self, label: str) -> str:
        """The folder name of a class. No two such names differ only in letter case."""
        if label not in self._homes:
            taken = {home.casefold() for home in self._homes.values()}
            self._homes[label] = next(name for name in numbered(file_name(label)) if name.casefold() not in taken)
        return self._homes[label]

    def class_folders(self) -> list[str]:
        """The folders to make even if they stay empty, so that every split of a training set has the same classes."""
        photos = [row.photo for row in self.rows]
        splits, labels = {photo.split for photo in photos} - {""}, {photo.label for photo in photos}
        return [f"{IMAGES}/{split}/{self._home(label)}" for split in splits for label in labels]

    def _name(self, home: PurePosixPath, stem: str, ending: str, photo: Photo, copy: Copy, top: str) -> str:
        """The name that this file or another version of it had in the earlier export, or else an unused name."""
        folder = self.folder
        versions = [each for each in self._versions.get(photo.picture, ()) if PurePosixPath(each).parent == home]
        versions = [each for each in versions if folder.earlier[each].companion == photo.companion]
        versions = versions if top in (IMAGES, PROPOSED) else []
        for name in [*self._names.get((home, copy.checksum), ()), *versions]:
            same_stem = not photo.companion or name == f"{home}/{stem}{ending}"
            if same_stem and (
                name not in folder.photos or (photo.companion and folder.checksums[name] == copy.checksum)
            ):
                return name
        names = (f"{home}/{each}{ending}" for each in numbered(stem))
        name = next(name for name in names if name.casefold() not in self._taken)
        self._taken.add(name.casefold())
        return name

    def _add(self, top: str, photo: Photo, ending: str, files: Files) -> str:
        """Add a picture's files under the folder `top`. Returns the name of the image's own file, if it has one."""
        if top == IMAGES and photo.origin == "proposed" and photo.label in self.certified:
            top = PROPOSED
        home = PurePosixPath(top, photo.split if top == IMAGES else "", self._home(photo.label))
        stem, own = _stem(photo.id), ""
        for companion, copy in sorted(files.items()):
            each = replace(photo, companion=companion)
            makes_way = self.sidecars and top in (IMAGES, PROPOSED) and companion.lower().endswith(SIDECAR)
            name = self._name(
                home, stem, f"{companion}_original" if makes_way else companion or ending, each, copy, top
            )
            self.folder.add(name, each, copy)
            if not companion:
                own, stem = name, PurePosixPath(name).stem
        return own

    def add_chosen(self, held: Contents) -> None:
        """Add each image from its original or, where that cannot be read, from the earlier export."""
        places, rows = np.arange(len(held.images)), {}
        columns = held.origin.tolist(), held.split.tolist(), finite(held.confidence), finite(held.score)
        photos = [
            Photo(shown.id, self.labels[label], shown.hash, shown.picture, *values)
            for shown, label, *values in zip(Shown.of(held.images, places), held.label, *columns, strict=True)
        ]
        by_hash = {photo.hash: photo.picture for photo in self.folder.earlier.values()}
        with progress("Copying the images", len(places), "images") as bar:
            for place, ending, files in read_originals(held.images, places):
                photo = photos[place]
                if isinstance(files, SourceGone):
                    raise files
                picture = by_hash.get(photo.hash, photo.picture)
                if not isinstance(files, Exception):
                    wanted = {"": files[""]} if self.training_set else files
                    rows[place] = Row(photo, self._add(IMAGES, photo, ending, wanted))
                elif picture in self._versions:
                    photo, earlier = replace(photo, picture=picture), self._earlier_files(self._versions[picture])
                    rows[place] = Row(photo, self._add(IMAGES, photo, *earlier), ONLY_COPY)
                else:
                    rows[place] = Row(photo, "", getattr(files, "strerror", None) or str(files))
                bar.update()
        self.rows += [rows[place] for place in sorted(rows)]

    def _earlier_files(self, names: Iterable[str]) -> tuple[str, Files]:
        """The ending and files of a picture's latest version, from its `names` in the earlier export."""
        folder, names = self.folder, sorted(names, key=lambda name: not name.startswith(REPLACED))
        files = {
            folder.earlier[name].companion: Copy(folder.untouched[name], None, folder.path / name) for name in names
        }
        return (files[""].path or Path()).suffix if "" in files else "", files

    def originals_of_earlier(self, sources: Iterable[Images]) -> Iterator[tuple[int, Copy]]:
        """Yield the picture key and the original of each earlier file whose bytes the new export lacks."""
        going = [self.folder.earlier[name] for name in self._not_drafted()]
        keys = np.array([key for photo in going for key in (photo.hash, photo.picture)], np.uint64)
        ids = {photo.id for photo in going} if "photos" not in self.folder.record else set()
        if not going:
            return
        for images in sources:
            rows = np.union1d(images.find(keys), np.flatnonzero([id in ids for id in images.ids] if ids else []))
            pictures = images.pictures_at(rows).tolist()
            for place, _, files in read_originals(images, rows):
                if not isinstance(files, Exception):
                    yield from ((pictures[place], copy) for copy in files.values())

    def _not_drafted(self) -> list[str]:
        drafted = set(self.folder.checksums.values())
        return [name for name in self.folder.earlier if self.folder.untouched[name] not in drafted]

    def keep_only_copies(
        self, sources: Iterable[Images], verdict_of: Callable[[Photo], Verdict], renamed: Mapping[str, str]
    ) -> None:
        """Keep each earlier file that has no other copy: in its class, in withdrawn/, or in replaced/."""
        folder, copies = self.folder, dict[str, list[Copy]]()
        present = {row.photo.picture for row in self.rows if row.file}
        for picture, copy in self.originals_of_earlier(sources):
            copies.setdefault(copy.checksum, []).append(copy._replace(data=None))
            present.add(picture)
        only: dict[int, list[str]] = {}
        for name in self._not_drafted():
            others = copies.get(folder.untouched[name], ())
            if name in folder.photos or not any(folder.is_other_copy(name, copy) for copy in others):
                only.setdefault(folder.earlier[name].picture, []).append(name)
        for picture, names in only.items():
            latest = max(names, key=lambda name: (not folder.earlier[name].companion, not name.startswith(REPLACED)))
            photo = folder.earlier[latest]
            photo = replace(photo, label=renamed.get(photo.label, photo.label))
            labels = [renamed.get(folder.earlier[name].label, folder.earlier[name].label) for name in names]
            if picture not in present:
                self._keep(photo, labels, verdict_of(photo), *self._earlier_files(names))
            drafted = set(folder.checksums.values())
            for name in names:
                if folder.untouched[name] not in drafted:
                    top = WITHDRAWN if photo.label in verdict_of(photo).barred else REPLACED
                    self._add(top, photo, *self._earlier_files([name]))
                    drafted.add(folder.untouched[name])

    def _keep(self, photo: Photo, labels: list[str], said: Verdict, ending: str, files: Files) -> None:
        """Keep a picture that has left the pool, and that was exported under these `labels`."""
        if said.names:
            origin = "event" if photo.origin == "event" else "confirmed"
            photo = replace(photo, origin=origin, confidence=1.0, score=None)
        chosen = said.names or [label for label in dict.fromkeys(labels) if label not in said.barred]
        if not chosen or (photo.origin == "rejected" and not self.training_set):
            self._add(WITHDRAWN, photo, ending, files)
            return
        for label in chosen:
            each = replace(photo, label=label, split=(photo.split or "train") if self.training_set else "")
            name = self._add(IMAGES, each, ending, files)
            if name:
                self.rows.append(Row(each, name, ONLY_COPY))
