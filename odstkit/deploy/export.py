"""Write the curated originals in class folders, with a table and a model."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cache
from itertools import chain, count
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from odstkit.data import Images
from odstkit.data.fetch import SourceGone
from odstkit.data.originals import as_file, originals
from odstkit.data.shard import content_hash
from odstkit.data.snapshot import saved_sources
from odstkit.deploy import contents
from odstkit.deploy.acceptance import Accept
from odstkit.deploy.classifier import Classifier
from odstkit.deploy.contents import Contents
from odstkit.deploy.export_folder import MODEL, ONNX, TABLE, ExportFolder
from odstkit.deploy.growth import added_photos
from odstkit.deploy.onnx_file import check_onnx_packages, write_onnx
from odstkit.deploy.standalone import Batches, batch_program, inputs_of, standalone_file
from odstkit.errors import OdstError
from odstkit.files import cache_root, file_name, write_csv
from odstkit.labels.audit import finished_audit
from odstkit.progress import progress, say
from odstkit.remedies import command
from odstkit.runs.run import Run
from odstkit.runs.tables import finite

COLUMNS = ["id", "label", "confidence", "file", "source", "problem", "score", "origin", "split"]
NEGATIVES = "none"
Writer = Callable[[Path], object]


@dataclass(frozen=True, eq=False)
class Result:
    """What a run or a search hands on."""

    kind: str
    pool: Images
    classes: tuple[str, ...]
    contents: Contents
    needs: list[Path]
    """Its folder and its sources."""
    if_moved: str
    """The command that gives the pool's new place."""
    files: dict[str, Writer]
    """Those beside the images and their table."""
    facts: dict[str, Any]
    """For export.json, which is written last."""


def export(run: Run, out: Path, accept: Accept, onnx: bool, round: int | None, training_set: bool) -> None:
    classifier, task = Classifier(run, accept, round=round), run.task
    curated = run.curated(classifier.round)
    files: dict[str, Writer] = {MODEL: lambda path: path.write_bytes(standalone_file(classifier))}
    if onnx:
        check_onnx_packages()
        files[ONNX] = lambda path: _write_onnx(run, classifier, path)
    needs, if_moved = [*saved_sources(run.path), run.path], command("resume", run.path, pool="PATH")
    parts, counts = [contents.selected(task.pool, curated.selection, curated.selection.chance)], curated.counts()
    negatives = [contents.rejected(task.pool, run.verdicts(classifier.round))]
    if added := added_photos(run, classifier):
        parts.append(added.selected)
        negatives.append(added.rejected)
        counts["new"] = len(added.selected.images)
    held = contents.together(parts)
    if training_set:
        roles = [role for role in contents.SPLITS if role in task.sets and (role != "validation" or task.held_out)]
        held = contents.training_set(contents.together([held, *negatives]), {role: task.sets[role] for role in roles})
    facts = _facts(run, classifier, accept) | {"counts": counts}
    write(Result("run", task.pool, run.classes, held, needs, if_moved, files, facts), out)
    if added:
        say(f"Of the {added.photos:,} photos that were added later, it holds {counts['new']:,}.")
    if curated.changed:
        say(str(curated))


def write(result: Result, out: Path) -> None:
    _check_place(result, out)

    def in_pool(content: bytes) -> bool:
        return content_hash(content) in pool_hashes()

    pool_hashes = cache(lambda: set(result.pool.hashes_at(np.arange(len(result.pool))).tolist()))
    with ExportFolder.opened(out, in_pool) as folder:
        for name in (TABLE, *result.files):
            folder.check_unedited(name)
        table, homes = _copy_images(result, folder)
        write_csv(folder.draft / TABLE, COLUMNS, (list(row.values()) for row in table))
        for name, writer in result.files.items():
            writer(folder.draft / name)
        folder.publish(result.facts, [row["file"] for row in table if row["file"]], homes)
    if missing := sum(not row["file"] for row in table):
        say(f"{missing:,} originals could not be copied. The column 'problem' of {TABLE} says why.")
    if others := len(folder.others() - {row["file"] for row in table}):
        say(f"{others:,} files in {out / 'images'} were added or changed by hand. They are kept, and not in {TABLE}.")


def _check_place(result: Result, out: Path) -> None:
    """An export may lie inside a source, whose reader then passes over it. The reverse could overwrite the source."""
    for source in result.needs:
        if source.resolve().is_relative_to(out.resolve()):
            raise OdstError(f"{out} holds {source}, which the {result.kind} needs. Choose another folder with --out.")
    if out.resolve().is_relative_to(cache_root().resolve()):
        raise OdstError(f"{out} is in the cache, which may be emptied. Choose another folder with --out.")


def _write_onnx(run: Run, classifier: Classifier, path: Path) -> None:
    samples = inputs_of(run.task.labelled, np.arange(min(4, len(run.task.labelled))), classifier.backbone)
    write_onnx(batch_program(Batches(classifier), samples[0]), samples, path)


def _facts(run: Run, classifier: Classifier, accept: Accept) -> dict[str, Any]:
    round, confidence = classifier.round, classifier.acceptance.confidence.tolist()
    audit, feedback = finished_audit(run) if round == run.best else None, run.feedback(round)
    return {
        "classes": run.classes,
        "method": run.method,
        "round": round,
        "rule": str(run.rule),
        "accept": accept,
        "accepts_from_confidence": min(confidence),
        "accepts_from_confidence_by_class": confidence,
        "calibrated": classifier.calibrated,
        "estimate": asdict(run.estimate(round)),
        "audit": audit and {"summary": str(audit), "table": audit.records()},
        "simulated_labels": feedback.simulated and len(feedback) > 0,
        "versions": run.info["versions"],
    }


def _copy_images(result: Result, folder: ExportFolder) -> tuple[list[dict[str, Any]], list[str]]:
    """Write the originals into the draft. Gives the table's rows, and the class folders of a training set."""
    held, taken, places = result.contents, set[str](), np.arange(len(result.contents.images))
    homes = [_unique("", name, "", taken) for name in (*result.classes, NEGATIVES)]
    names = [*result.classes, homes[contents.NEGATIVE]]
    taken = {name.casefold() for name in folder.others() - folder.changed}
    ids, hashes, table = held.images.ids_at(places), held.images.hashes_at(places), {}
    confidence, score = finite(held.confidence), finite(held.score)
    earlier = cache(lambda: {content_hash((folder.path / name).read_bytes()): name for name in folder.untouched})
    with progress("Copying the images", len(places), "images") as bar:
        for place, source, content in originals(held.images, places):
            label, split, name, problem = held.label[place], str(held.split[place]), "", ""
            if isinstance(content, SourceGone):
                raise _unreadable(result, str(content))
            if isinstance(content, Exception):
                problem = str(content)
                if hashes[place] in earlier():  # The earlier export may now hold the only copy.
                    content = (folder.path / earlier()[hashes[place]]).read_bytes()
            if not isinstance(content, Exception):
                data, ending = as_file(ids[place], content)
                home = PurePosixPath("images", split, homes[label])
                name = _unique(f"{home}/", PurePosixPath(ids[place]).stem, ending, taken)
                folder.write(name, data)
            values = [ids[place], names[label], confidence[place], name, source, problem, score[place]]
            table[place] = dict(zip(COLUMNS, [*values, str(held.origin[place]), split], strict=True))
            bar.update()
    rows = [table[place] for place in sorted(table)]
    from_pool = [row for row in rows if row["origin"] != "labelled"]
    if from_pool and all(row["problem"] for row in from_pool):
        raise _unreadable(result, f"none of the {len(from_pool):,} is as it was ({from_pool[0]['problem']})")
    return rows, [f"images/{split}/{homes[label]}" for split in set(held.split) - {""} for label in set(held.label)]


def _unreadable(result: Result, reason: str) -> OdstError:
    return OdstError(
        f"The originals cannot be copied: {reason}. Nothing was changed. If the pool has moved, give its new place: "
        + result.if_moved
    )


def _unique(folder: str, stem: str, ending: str, taken: set[str]) -> str:
    """A name that is not yet taken, even where the file system ignores letter case."""
    suffixes: Iterator[str] = chain([""], (f"-{number}" for number in count(2)))
    names = (f"{folder}{file_name(stem)}{suffix}{ending}" for suffix in suffixes)
    name = next(name for name in names if name.casefold() not in taken)
    taken.add(name.casefold())
    return name
