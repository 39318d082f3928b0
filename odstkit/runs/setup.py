"""Open a run folder for a task, a method and a recipe, or say why they do not belong there."""

import json
import shutil
from dataclasses import asdict, dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

from odstkit.data import Framing
from odstkit.data.snapshot import follow_sources, save_task
from odstkit.data.task import Task, differences
from odstkit.errors import OdstError
from odstkit.labels.link import LINK, Link, labels_folder, project_store
from odstkit.methods import find_method, user_methods
from odstkit.methods.settings import check_compatible
from odstkit.models.encoders import CORRECTED, find_backbone, is_on_hub
from odstkit.runs.folder import FORMAT, RunFolder, versions
from odstkit.storage.code_digests import code_digests
from odstkit.storage.files import file_name, write_json
from odstkit.training import Recipe, choose_device
from odstkit.validation import build
from odstkit.version import __version__

BACKBONES = {"backbone": "model", "second_backbone": "second_look"}
"""Where run.json has an encoder's version, and the setting that names it."""


def default_folder(task: Task, method: str, seed: int) -> Path:
    return Path("runs") / file_name(task.name) / folder_name(method, seed)


def folder_name(method: str, seed: int) -> str:
    """A class of a notebook or a script goes by its name alone."""
    return f"{file_name(method.removeprefix('__main__:'))}-{seed}"


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value))


@dataclass(frozen=True)
class Request:
    """The run that somebody asks for. Only one that is `resuming` goes on under edited odstkit code."""

    task: Task
    method: str
    recipe: Recipe
    seed: int
    resuming: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 1 << 32:
            raise OdstError(f"The seed must be from 0 to {(1 << 32) - 1}, not {self.seed}.")
        check_compatible(self.task, self.method, self.recipe)

    @cached_property
    def _text_digests(self) -> tuple[str | None, ...]:
        return user_methods.text_digests(user_methods.find(self.method)) if ":" in self.method else (None,)

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What run.json records of it, apart from its encoders' versions."""
        procedure = find_method(self.method)
        facts = {
            "task": self.task.name,
            "method": self.method,
            "code": self._text_digests[0],
            "code_digests": code_digests(procedure),
            "outline": procedure.outline()._asdict(),
            "seed": self.seed,
            "recipe": asdict(self.recipe),
            "framing": asdict(self.task.framing),
            "fingerprint": self.task.fingerprint,
        }
        return _as_json(facts)

    def backbones(self, saved: dict[str, Any] | None = None) -> dict[str, str | None]:
        """The version of each of its encoders. A `saved` run keeps to those that it began with, if they are there."""
        found: dict[str, str | None] = dict.fromkeys(BACKBONES)
        for key, setting in BACKBONES.items() if self.recipe.kind != "scratch" else ():
            if name := getattr(self.recipe, setting):
                was = saved.get(key) if saved else None
                pinned = saved and saved["recipe"].get(setting) == name and is_on_hub(name)
                version = find_backbone(name, was if pinned else None).version
                found[key] = was if was == version.removesuffix(CORRECTED) else version
        return found

    def recipe_in(self, saved: dict[str, Any]) -> dict[str, Any]:
        """Its recipe as the `saved` run would take it: a run that was continued stays continued."""
        recipe, rounds = dict(self.facts["recipe"]), saved["recipe"]["rounds"]
        if saved.get("continued_from", rounds) <= recipe["rounds"] < rounds:
            recipe["rounds"] = rounds
        if "report" not in saved["recipe"]:  # A run from before that setting keeps the round that it reported.
            del recipe["report"]
        if recipe["purity"] or recipe["target_temperature"] or not self.facts["outline"]["student"]:
            # No calibrated temperature reaches a student, so the floor under it makes no other run.
            recipe["min_target_temperature"] = saved["recipe"]["min_target_temperature"]
        return recipe

    def changes(self, saved: dict[str, Any]) -> dict[str, str]:
        """How it differs from a saved run: a sentence for each setting, or for "data" or "code".

        More rounds are no difference, and nor is another folder for the same backbone.
        """
        names = ("method", "seed", *BACKBONES)
        wanted: dict[str, Any] = {**self.facts, **self.backbones(saved)}
        was = {name: saved.get(name) for name in names} | _as_json(asdict(build(Recipe, saved["recipe"])))
        now = {name: wanted[name] for name in names} | self.recipe_in(saved)
        now["rounds"] = min(now["rounds"], was["rounds"])
        was["framing"], now["framing"] = Framing(**saved["framing"]).geometry, self.task.framing.geometry
        for key, setting in BACKBONES.items():
            if now[key] == was[key] is not None:
                now[setting] = was[setting]
            elif now[setting] != was[setting]:
                now[key] = was[key]  # Its name says more than its version.
        found = {name: f"{name} was {was[name]!r} and is now {now[name]!r}" for name in now if was[name] != now[name]}
        found["data"] = "; ".join(differences(saved["fingerprint"], wanted["fingerprint"]))
        found["code"] = self._code_change(saved)
        if saved.get("from_int8") and not self.resuming:
            found["int8"] = "it was trained on int8 embeddings (`odstkit resume` goes on regardless)"
        return {name: words for name, words in found.items() if words}

    def _code_change(self, saved: dict[str, Any]) -> str:
        """An upgrade of odstkit or of Python is no edit: the run goes on, and says that other code began it."""
        was, now = saved.get("code_digests", {}), self.facts["code_digests"]
        comparable = was.get("python") == now["python"]
        if saved["method"] != self.method:
            return ""
        if saved["code"] not in self._text_digests or (comparable and was["own"] != now["own"]):
            return "the method's code was edited, or a helper or constant that it uses"
        if comparable and was != now and saved["versions"]["odstkit"] == __version__ and not self.resuming:
            return "odstkit's own code was edited (`odstkit resume` goes on regardless)"
        return ""


def prepare(folder: RunFolder, request: Request) -> None:
    """Write run.json, unless the folder holds this very run. A folder with no training in it is taken over."""
    folder.check_free()
    saved = folder.info() if (folder.path / "run.json").exists() else {}
    if not saved or request.changes(saved) or not _same_recipe(saved, request):
        with folder.locked():
            if not folder.started:
                return _start(folder, request)
            _extend(folder, request)
    follow_sources(request.task, folder.path)


def continue_with_present_answers(folder: RunFolder) -> None:
    """Record that the rounds so far are kept on purpose, whatever answers they used."""
    with folder.locked():
        if (saved := folder.info()).get("answers_from", 0) != folder.finished_rounds:
            write_json(folder.path / "run.json", saved | {"answers_from": folder.finished_rounds})


def _same_recipe(saved: dict[str, Any], request: Request) -> bool:
    return build(Recipe, saved["recipe"]) == build(Recipe, request.recipe_in(saved))


def _extend(folder: RunFolder, request: Request) -> None:
    saved = folder.info()
    if changes := request.changes(saved):
        raise OdstError(
            f"{folder.path} holds another run: {'; '.join(changes.values())}. Choose another --out, or leave it "
            "out to get a new run beside the usual one. That reuses the embeddings, and your answers."
        )
    rounds, recipe = saved["recipe"]["rounds"], request.recipe_in(saved)
    if recipe["rounds"] > rounds:
        saved["continued_from"] = saved.get("continued_from", rounds) if request.resuming else recipe["rounds"]
        saved["answers_from"] = folder.finished_rounds
    write_json(folder.path / "run.json", saved | {"recipe": recipe})


def _start(folder: RunFolder, request: Request) -> None:
    task, backbones = request.task, request.backbones()
    device, store = choose_device(request.recipe.precision), project_store(task, [labels_folder(folder.path)])
    for stale in [*folder.path.glob("round-*"), folder.path / "neighbours"]:
        shutil.rmtree(stale, ignore_errors=True)
    for stale in folder.path.glob("job.*"):
        stale.unlink()
    save_task(task, folder.path)
    link = Link.to(store.path, folder.path, given=False)
    facts = {
        **backbones,
        "labels": link.relative,
        "answers_from": 0,
        "began": date.today().isoformat(),
        "versions": versions(),
        "device": asdict(device) | {"hardware": device.describe()},
    }
    write_json(folder.path / "run.json", {"format": FORMAT} | request.facts | facts)
    write_json(folder.path / LINK, asdict(link))
