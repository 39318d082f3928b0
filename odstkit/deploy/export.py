"""Write a result's curated originals in class folders, with their table and the files of the chosen formats."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from odstkit.data import Images
from odstkit.data.fetch import SourceGone
from odstkit.deploy import contents, sidecars
from odstkit.deploy.export_folder import PROPOSED, REPLACED, TABLE, WITHDRAWN, ExportFolder
from odstkit.deploy.export_images import ONLY_COPY, Draft
from odstkit.deploy.export_place import check_place, default_place, owner_marks
from odstkit.deploy.formats import FORMATS, Export
from odstkit.deploy.model_files import ModelFiles
from odstkit.deploy.onnx_file import check_onnx_packages
from odstkit.deploy.photo import Row
from odstkit.deploy.verdicts import Verdicts, with_boxes
from odstkit.errors import OdstError, check_known
from odstkit.progress import say
from odstkit.result import ORIGINS, Accept, Classifier, Result


def write_export(
    result: Result,
    out: Path | None,
    formats: Iterable[str],
    accept: Accept,
    report: str,
    *,
    needs_onnx: bool,
    training_set: bool,
) -> Path:
    """`formats` are names from `FORMATS`, or "xmp". `report` is the page that goes with the images, as HTML."""
    asked = list(dict.fromkeys(["folders", *formats]))
    check_known("format", asked, [*FORMATS, sidecars.FORMAT])
    names = [name for name in asked if name in FORMATS]
    if needs_onnx:
        check_onnx_packages()
    out = out or default_place(result)
    check_place(result, out)
    model, verdicts = result.model(accept), Verdicts(result.labels.history(), result.classes)
    sets = [result.pool, *result.splits.values()]
    with ExportFolder.opened(out) as folder:
        for name in names:
            folder.check_unedited(FORMATS[name].file)
        draft = Draft(folder, result.classes, result.certified_classes, training_set, sidecars.FORMAT in asked)
        _draft_images(result, sets, draft, verdicts)
        rows = with_boxes(result, draft.rows, verdicts)
        export = Export(result, rows, folder.read, model, ModelFiles(result, model, needs_onnx), report)
        for name in names:
            FORMATS[name].write(export, folder.draft / FORMATS[name].file)
        if draft.sidecars:
            sidecars.add_sidecars(folder, rows)
        facts = _facts(result, model) | {"accept": accept, "largest_differences": export.model_files.differences}
        originals = (copy for _, copy in draft.originals_of_earlier(sets))
        folder.publish(facts | {"owner": owner_marks(result, out)}, draft.class_folders(), originals)
    say(f"The export holds {facts['summary']}")
    _tell(folder, draft.rows, verdicts)
    return out


def _facts(result: Result, model: Classifier) -> dict[str, Any]:
    return {
        "summary": f"{result.found()} {result.guarantee()}".strip(),
        "classes": result.classes,
        "class_tokens": {str(token): name for token, name in result.class_tokens.items() if name},
        **result.describe().facts,
        "counts": result.curated.counts() | {each: int(np.sum(result.origins == each)) for each in ORIGINS},
        "audit": [
            {"claim": each.claim(), "classes": each.names, "purity": each.purity, "confidence": each.confidence}
            | {"images": len(each.ranks), "answers": len(each.judged)}
            for each in result.certificates
        ],
        "calibrated": model.calibrated,
        "accepts_from_confidence": min(model.cut_confidence),
        "accepts_from_confidence_by_class": model.cut_confidence,
    }


def _draft_images(result: Result, sets: list[Images], draft: Draft, verdicts: Verdicts) -> None:
    """Fill the draft. The originals of an earlier export's images are looked for in `sets`."""
    try:
        draft.add_chosen(contents.training_set(result) if draft.training_set else contents.curated(result))
    except SourceGone as error:
        raise _unreadable(result, str(error)) from None
    from_pool = [row for row in draft.rows if row.photo.origin != "labelled"]
    if from_pool and not any(row.file for row in from_pool):
        raise _unreadable(result, f"none of the {len(from_pool):,} is as it was ({from_pool[0].problem})")
    earlier = draft.folder.record.get("class_tokens", {})
    renamed = {old: result.class_tokens.get(int(token)) or old for token, old in earlier.items()}
    draft.keep_only_copies(sets, verdicts.of, renamed)


def _unreadable(result: Result, reason: str) -> OdstError:
    return OdstError(
        f"The originals cannot be copied: {reason}. Nothing was changed. If the pool has moved, give its new place: "
        + result.move_command()
    )


def _tell(folder: ExportFolder, rows: list[Row], verdicts: Verdicts) -> None:
    def tell(what: str, count: int, more: str = "") -> None:
        if count:
            say(f"{what}: {count:,}. {more}".strip())

    tops = Counter(name.partition("/")[0] for name in folder.photos)
    lost = verdicts.confirmed() - {verdicts.key(row.photo) for row in rows}
    kept, by_hand = sum(row.problem == ONLY_COPY for row in rows), folder.others() - folder.photos.keys()
    tell("Files of images that no certificate covers", tops[PROPOSED], f"They are apart, in {PROPOSED}/.")
    tell("Originals that could not be copied", sum(not row.file for row in rows), f"{TABLE} says why.")
    tell("Images whose originals are missing or have changed", kept, "The export keeps its copies of them.")
    tell("Confirmed photos that are missing from the pool, and so from the export", len(lost))
    tell("Files of rejected images that may have no other copy", tops[WITHDRAWN], f"They are in {WITHDRAWN}/.")
    tell("Earlier versions of files that have been tagged or edited", tops[REPLACED], f"They are in {REPLACED}/.")
    tell("Sidecars that were changed elsewhere", len(folder.edited_sidecars), "They stay, with their old keywords.")
    tell("Files that were added or changed by hand", len(by_hand), f"They are kept, and not in {TABLE}.")
