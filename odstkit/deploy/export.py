"""Write the curated originals in class folders, with a table and a model."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from odstkit.data import Images
from odstkit.data.fetch import SourceGone
from odstkit.deploy.contents import Contents
from odstkit.deploy.export_folder import REPLACED, TABLE, WITHDRAWN, ExportFolder, Photo
from odstkit.deploy.export_images import ONLY_COPY, Draft, Row
from odstkit.deploy.export_place import Owner, check_place, default_place
from odstkit.errors import OdstError
from odstkit.labels import Answer
from odstkit.labels.verdict import Verdict, verdict
from odstkit.progress import say
from odstkit.storage.files import write_csv

COLUMNS = ["id", "label", "confidence", "file", "source", "problem", "score", "origin", "split"]
Writer = Callable[[Path], object]


@dataclass(frozen=True, eq=False)
class Result:
    """What a run or a search hands on."""

    owner: Owner
    contents: Contents
    training_set: bool
    sets: list[Images]
    """All of its images, among which the originals of an earlier export are looked for."""
    sources: list[Path]
    if_moved: str
    """The command that gives the pool's new place."""
    files: dict[str, Writer]
    """Those beside the images and their table."""
    facts: dict[str, Any]
    """For export.json, which is written last."""
    tokens: Mapping[int, str | None] = field(default_factory=dict)
    """The identities of its classes, by which an earlier export's classes are known after a change of name."""


def write(result: Result, out: Path | None) -> Path:
    owner = result.owner
    out = out or default_place(owner)
    check_place(owner, out, [*result.sources, owner.path])
    verdicts = _Verdicts(owner.labels.history(), owner.classes)
    with ExportFolder.opened(out) as folder:
        for name in (TABLE, *result.files):
            folder.check_unedited(name)
        draft = _draft_images(result, folder, verdicts)
        write_csv(folder.draft / TABLE, COLUMNS, map(_cells, draft.rows))
        for name, writer in result.files.items():
            writer(folder.draft / name)
        tokens = {str(token): name for token, name in result.tokens.items() if name}
        facts = result.facts | {"owner": owner.marks(out), "class_tokens": tokens}
        folder.publish(facts, draft.class_folders(), (copy for _, copy in draft.originals_of_earlier(result.sets)))
    _tell(folder, draft.rows, verdicts)
    return out


class _Verdicts:
    """What people have said of each picture, whether or not the pool still has it."""

    def __init__(self, history: list[Answer], classes: tuple[str, ...]) -> None:
        self.classes, self.pictures = classes, {answer.label.hash: answer.key for answer in history}
        self.answers: dict[int, list[Answer]] = {}
        for answer in history:
            self.answers.setdefault(answer.key, []).append(answer)

    def key(self, photo: Photo) -> int:
        return self.pictures.get(photo.hash, photo.picture)

    def of(self, photo: Photo) -> Verdict:
        return verdict(self.answers.get(self.key(photo), []), self.classes)

    def confirmed(self) -> set[int]:
        return {key for key, answers in self.answers.items() if verdict(answers, self.classes).names}


def _draft_images(result: Result, folder: ExportFolder, verdicts: _Verdicts) -> Draft:
    draft = Draft(folder, result.owner.classes, result.training_set)
    try:
        draft.add_chosen(result.contents)
    except SourceGone as error:
        raise _unreadable(result, str(error)) from None
    from_pool = [row for row in draft.rows if row.photo.origin != "labelled"]
    if from_pool and not any(row.file for row in from_pool):
        raise _unreadable(result, f"none of the {len(from_pool):,} is as it was ({from_pool[0].problem})")
    earlier = folder.record.get("class_tokens", {})
    renamed = {old: new for token, old in earlier.items() if (new := result.tokens.get(int(token)))}
    draft.keep_only_copies(result.sets, verdicts.of, renamed)
    return draft


def _unreadable(result: Result, reason: str) -> OdstError:
    return OdstError(
        f"The originals cannot be copied: {reason}. Nothing was changed. If the pool has moved, give its new place: "
        + result.if_moved
    )


def _cells(row: Row) -> list[object]:
    photo = row.photo
    return [
        photo.id,
        photo.label,
        photo.confidence,
        row.file,
        photo.id,
        row.problem,
        photo.score,
        photo.origin,
        photo.split,
    ]


def _tell(folder: ExportFolder, rows: list[Row], verdicts: _Verdicts) -> None:
    def tell(what: str, count: int, more: str = "") -> None:
        if count:
            say(f"{what}: {count:,}. {more}".strip())

    tops = Counter(name.partition("/")[0] for name in folder.photos)
    lost = verdicts.confirmed() - {verdicts.key(row.photo) for row in rows}
    kept, by_hand = sum(row.problem == ONLY_COPY for row in rows), folder.others() - folder.photos.keys()
    tell("Originals that could not be copied", sum(not row.file for row in rows), f"{TABLE} says why.")
    tell("Images whose originals are missing or have changed", kept, "The export keeps its copies of them.")
    tell("Confirmed photos that are missing from the pool, and so from the export", len(lost))
    tell("Files of rejected images that may have no other copy", tops[WITHDRAWN], f"They are in {WITHDRAWN}/.")
    tell("Earlier versions of files that have been tagged or edited", tops[REPLACED], f"They are in {REPLACED}/.")
    tell("Files that were added or changed by hand", len(by_hand), f"They are kept, and not in {TABLE}.")
