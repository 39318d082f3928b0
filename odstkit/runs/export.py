"""Write a run's selected originals in class folders, with a table and a model."""

from dataclasses import asdict
from itertools import count
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image
from scipy.special import expit

from odstkit.data.decode import encode
from odstkit.data.originals import originals
from odstkit.data.readers.folders import is_image
from odstkit.errors import OdstError
from odstkit.files import atomic, check_format, read_json, write_csv, write_json
from odstkit.progress import progress, say
from odstkit.runs.audit import finished_audit
from odstkit.runs.classifier import Classifier
from odstkit.runs.feedback import Feedback
from odstkit.runs.folder import file_name
from odstkit.runs.run import Run
from odstkit.runs.standalone import save_standalone

FORMAT = 1
SIGNATURES = {b"\xff\xd8": ".jpg", b"\x89PNG": ".png", b"RIFF": ".webp", b"GIF8": ".gif", b"BM": ".bmp"}


def curated(run: Run) -> list[tuple[int, int, float]]:
    """(row, class, confidence) for the reported selection, corrected by every label there is now."""
    selection, said = run.select(run.best), Feedback.of(run.labels.labels(), run.task)
    kept = ~np.isin(selection.index, said.barred)
    chosen = zip(
        selection.index[kept].tolist(), selection.label[kept].tolist(), selection.confidence[kept], strict=True
    )
    confirmed = [(row, label, 1.0) for row, label in zip(*(part.tolist() for part in said.confirmed), strict=True)]
    return sorted([*chosen, *confirmed], key=lambda entry: (entry[1], -entry[2]))


def _unique(stem: str, ending: str, taken: set[str], folder: str = "") -> str:
    """Unique even where the file system ignores letter case."""
    names = (folder + file_name(stem) + f"-{number}" * (number > 1) + ending for number in count(1))
    name = next(name for name in names if name.casefold() not in taken)
    taken.add(name.casefold())
    return name


def _clear(out: Path) -> None:
    """Make room by removing what an earlier export wrote here, and nothing else."""
    if (out / "export.json").exists():
        earlier = read_json(out / "export.json")
        check_format(out, earlier.get("format"), FORMAT)
        for file in (out / name for name in earlier["files"]):
            if file.resolve().is_relative_to(out.resolve() / "images"):
                file.unlink(missing_ok=True)
    elif out.is_file() or any(out.glob("[!.]*")):
        raise OdstError(f"{out} holds something that is not an export. Choose a new folder with --out.")


def export(run: Run, out: Path) -> None:
    classifier, chosen = Classifier(run.path), curated(run)
    _clear(out)
    audit, taken = finished_audit(run), set[str]()
    folders = [_unique(name, "", taken, "images/") + "/" for name in run.classes]
    taken |= {file.relative_to(out).as_posix().casefold() for file in out.glob("images/*/*")}
    rows = np.array([row for row, _, _ in chosen], np.int64)
    ids, table = run.task.pool.ids_at(rows), {}
    facts = {
        "format": FORMAT,
        "classes": run.classes,
        "method": run.method,
        "round": run.best,
        "rule": str(run.rule),
        "accepts_from_confidence": float(expit(classifier.threshold)),
        "estimate": asdict(run.estimate()),
        "audit": audit and {"summary": str(audit), "table": audit.records()},
        "simulated_labels": run.feedback(run.best).simulated and len(run.feedback(run.best)) > 0,
        "versions": run.info["versions"],
    }
    files: list[str] = []
    try:
        write_json(out / "export.json", facts | {"files": files})
        with progress("Copying the selection", len(rows), "images") as bar:
            for place, source, content in originals(run.task.pool, rows):
                _, label, confidence = chosen[place]
                name, problem = "", str(content) if isinstance(content, Exception) else ""
                if not isinstance(content, Exception):
                    data = content if isinstance(content, bytes) else encode(Image.fromarray(content))
                    original = PurePosixPath(ids[place])
                    known = next((ending for start, ending in SIGNATURES.items() if data.startswith(start)), ".img")
                    ending = original.suffix if is_image(original.name) else known
                    files.append(name := _unique(original.stem, ending, taken, folders[label]))
                    with atomic(out / name) as draft:
                        draft.write_bytes(data)
                table[place] = [ids[place], run.classes[label], float(confidence), name, source, problem]
                bar.update()
    finally:
        write_json(out / "export.json", facts | {"files": files})
    header = ["id", "label", "confidence", "file", "source", "problem"]
    write_csv(out / "selection.csv", header, (table[place] for place in sorted(table)))
    if len(files) < len(chosen):
        say(
            f"{len(chosen) - len(files):,} originals could not be copied. The column 'problem' of "
            "selection.csv says why."
        )
    with atomic(out / "model.pt2") as draft:
        save_standalone(classifier, draft)
