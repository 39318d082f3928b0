"""Open a run folder for a task, a method and a recipe, or say why they do not belong there."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from odstkit.data.snapshot import follow_sources, save_task
from odstkit.data.task import Task, differences
from odstkit.errors import OdstError
from odstkit.files import file_name, write_json
from odstkit.labels.link import LINK, Link, labels_folder, project_store
from odstkit.methods import find_method, user_methods
from odstkit.methods.code_digests import code_digests
from odstkit.methods.settings import check_compatible
from odstkit.models.backbone import find_backbone
from odstkit.runs.folder import FORMAT, RunFolder, versions
from odstkit.training import Recipe, choose_device
from odstkit.validation import build
from odstkit.version import __version__


def default_folder(task: Task, method: str, seed: int) -> Path:
    return Path("runs") / file_name(task.name) / f"{file_name(method)}-{seed}"


def prepare(folder: RunFolder, task: Task, method: str, recipe: Recipe, seed: int, *, resuming: bool = False) -> None:
    """Write run.json, unless the folder holds this very run. Only `resuming` goes on under edited odstkit code."""
    if not 0 <= seed < 1 << 32:
        raise OdstError(f"The seed must be from 0 to {(1 << 32) - 1}, not {seed}.")
    check_compatible(task, method, recipe)
    folder.check_free()
    saved = folder.info() if (folder.path / "run.json").exists() else {}
    same_model = saved.get("backbone") if folder.started and saved["recipe"]["model"] == recipe.model else None
    wanted: dict[str, Any] = {
        "task": task.name,
        "method": method,
        "code": user_methods.code_digest(user_methods.find(method)) if ":" in method else None,
        "code_digests": code_digests(find_method(method)),
        "outline": find_method(method).outline()._asdict(),
        "seed": seed,
        "recipe": asdict(recipe),
        "backbone": None if recipe.kind == "scratch" else find_backbone(recipe.model, same_model).version,
        "framing": asdict(task.framing),
        "fingerprint": task.fingerprint,
    }
    wanted = json.loads(json.dumps(wanted))
    if saved:
        saved["recipe"] = json.loads(json.dumps(asdict(build(Recipe, saved["recipe"]))))  # Later settings' defaults.
    if not wanted.items() <= saved.items():
        with folder.locked():
            if not folder.started:
                return _start(folder, task, wanted)
            saved = saved or folder.info()
            if changes := _changes(saved, wanted) + _code_changes(saved, wanted, resuming):
                raise OdstError(
                    f"{folder.path} holds another run: {'; '.join(changes)}. Choose a new folder with --out. "
                    "The new run reuses the embeddings, and your answers."
                )
            if wanted["recipe"] != saved["recipe"]:
                write_json(folder.path / "run.json", saved | {"recipe": wanted["recipe"]})
    follow_sources(task, folder.path)


def _start(folder: RunFolder, task: Task, wanted: dict[str, Any]) -> None:
    device, store = choose_device(wanted["recipe"]["precision"]), project_store(task, [labels_folder(folder.path)])
    for stale in [*folder.path.glob("round-*"), folder.path / "neighbours"]:
        shutil.rmtree(stale, ignore_errors=True)
    save_task(task, folder.path)
    link = Link.to(store.path, folder.path, given=False)
    facts = {
        "labels": link.relative,
        "versions": versions(),
        "device": asdict(device) | {"hardware": device.describe()},
    }
    write_json(folder.path / "run.json", {"format": FORMAT} | wanted | facts)
    write_json(folder.path / LINK, asdict(link))


def _changes(saved: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    """Only `rounds` may differ, and only upwards. The same backbone may lie in another folder."""
    facts = ("method", "seed", "backbone", "framing")
    was, now = ({name: info[name] for name in facts} | info["recipe"] for info in (saved, wanted))
    now["rounds"] = min(now["rounds"], was["rounds"])
    if now["backbone"] and now["backbone"] == was["backbone"]:
        now["model"] = was["model"]
    changes = [f"{name} was {was[name]!r} and is now {now[name]!r}" for name in now if was[name] != now[name]]
    return changes + differences(saved["fingerprint"], wanted["fingerprint"])


def _code_changes(saved: dict[str, Any], wanted: dict[str, Any], resuming: bool) -> list[str]:
    """An upgrade of odstkit or of Python is no edit: the run goes on, and says that other code began it."""
    was, now = saved.get("code_digests", {}), wanted["code_digests"]
    comparable = was.get("python") == now["python"]
    if saved["method"] != wanted["method"]:
        return []
    if saved["code"] != wanted["code"] or (comparable and was["own"] != now["own"]):
        return ["the method's code was edited, or a helper or constant that it uses"]
    if comparable and was != now and saved["versions"]["odstkit"] == __version__ and not resuming:
        return ["odstkit's own code was edited (`odstkit resume` goes on regardless)"]
    return []
