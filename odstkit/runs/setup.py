"""Open a run folder for a task, a method and a recipe, or say why they do not belong there."""

import json
import os
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from odstkit.data.snapshot import save_task
from odstkit.data.task import Task
from odstkit.errors import OdstError
from odstkit.fields import build
from odstkit.files import write_json
from odstkit.methods import find_method, own
from odstkit.models.backbone import find_backbone
from odstkit.recipe import Recipe
from odstkit.runs import crew
from odstkit.runs.folder import FORMAT, RunFolder, file_name, versions
from odstkit.training.device import choose_device


def default_folder(task: Task, method: str, seed: int) -> Path:
    return Path("runs") / file_name(task.name) / f"{file_name(method)}-{seed}"


def labels_path(task: str, folder: Path | None = None) -> Path:
    """`labels/` lies beside the `runs/` that holds the run, and otherwise in the working folder."""
    runs = [parent for parent in (folder.absolute().parents if folder else ()) if parent.name == "runs"]
    return (runs[0].parent if runs else Path.cwd()) / "labels" / f"{file_name(task)}.sqlite"


def check_fit(task: Task, method: str, recipe: Recipe, seed: int) -> None:
    procedure = find_method(method)
    if not 0 <= seed < 1 << 32:
        raise OdstError(f"The seed must be from 0 to {(1 << 32) - 1}, not {seed}.")
    if len(task.classes) == 1 and not (recipe.purity and procedure.with_background().base.background):
        who = method if recipe.purity or not procedure.self_training else "The paper's rule"
        raise OdstError(
            f"{who} needs at least two classes, and this task has only {task.classes[0]!r}. To find more like these, "
            "use the method odst with --set purity=0.9."
        )
    if recipe.learn_validation and procedure.student:
        raise OdstError(f"{method} sets its thresholds on held-out images. Use --set learn_validation=false.")
    if (
        (recipe.ood_validation_size or 0) > len(task.ood_validation or ())
        and procedure.ood_threshold
        and task.ood_validation
    ):
        raise OdstError(f"ood_validation_size is above the {len(task.ood_validation):,} images of that set. Lower it.")
    if crew.launched().size > 1 and (recipe.kind == "frozen" or not procedure.base.distributable):
        reason = "it works on whole batches, in stages, or with a state for each image"
        reason = "a head on frozen features trains in seconds" if recipe.kind == "frozen" else reason
        raise OdstError(f"{method} cannot be distributed here: {reason}. Run it without torchrun.")
    if (recipe.review or recipe.ood_labels) and task.truth is None:
        raise OdstError(
            "review and ood_labels simulate a person from the pool's true labels, which this task lacks. "
            "Leave them at 0, and label with the widgets."
        )


def prepare(folder: RunFolder, task: Task, method: str, recipe: Recipe, seed: int, labels: str | Path | None) -> None:
    """Write run.json, unless the folder already holds this very run."""
    check_fit(task, method, recipe, seed)
    folder.check_free()
    saved = folder.info() if (folder.path / "run.json").exists() else {}
    same_model = saved.get("backbone") if folder.started and saved["recipe"]["model"] == recipe.model else None
    wanted: dict[str, Any] = {
        "format": FORMAT,
        "task": task.name,
        "method": method,
        "code": own.code_digest(own.find(method)) if ":" in method else None,
        "seed": seed,
        "recipe": asdict(recipe),
        "backbone": None if recipe.kind == "scratch" else find_backbone(recipe.model, same_model).version,
        "framing": asdict(task.framing),
        "fingerprint": task.fingerprint,
    }
    wanted = json.loads(json.dumps(wanted))
    if saved:
        saved["recipe"] = json.loads(json.dumps(asdict(build(Recipe, saved["recipe"]))))  # Later settings' defaults.
        if wanted.items() <= saved.items():
            return
    with folder.locked():
        if folder.started:
            saved = saved or folder.info()
            folder.check_same(wanted, saved)
            write_json(folder.path / "run.json", saved | {"recipe": wanted["recipe"]})
            return
        device = choose_device(recipe.precision)
        for stale in [*folder.path.glob("round-*"), folder.path / "neighbours"]:
            shutil.rmtree(stale, ignore_errors=True)
        save_task(task, folder.path)
        store = os.path.relpath(Path(labels or labels_path(task.name, folder.path)).resolve(), folder.path.resolve())
        wanted |= {"labels": store, "versions": versions()}  # Relative, so that runs/ and labels/ can move together.
        write_json(folder.path / "run.json", wanted | {"device": asdict(device) | {"hardware": device.describe()}})
