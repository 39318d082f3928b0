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
from odstkit.models.encoders import find_backbone, is_on_hub
from odstkit.runs import migrations
from odstkit.runs.folder import FORMAT, RunFolder, versions
from odstkit.storage.code_digests import code_digests
from odstkit.storage.files import file_name, write_json
from odstkit.training import Recipe, choose_device
from odstkit.validation import build
from odstkit.version import __version__

BACKBONES = {"backbone": "model", "second_backbone": "second_look"}
"""The key of each encoder's version in run.json, and the setting that names the encoder."""


def default_folder(task: Task, method: str, seed: int) -> Path:
    return Path("runs") / file_name(task.name) / folder_name(method, seed)


def folder_name(method: str, seed: int) -> str:
    """The name of a run's folder. A class from a notebook or a script goes without its module."""
    return f"{file_name(method.removeprefix('__main__:'))}-{seed}"


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value))


@dataclass(frozen=True)
class Request:
    """The run that a user asks for. Only a request that is `resuming` may go on under edited odstkit code."""

    task: Task
    method: str
    recipe: Recipe
    seed: int
    resuming: bool = False
    names_view: bool = True
    """Whether the view was asked for. If not, a run from before that setting goes on with its own."""

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 1 << 32:
            raise OdstError(f"The seed must be from 0 to {(1 << 32) - 1}, not {self.seed}.")
        check_compatible(self.task, self.method, self.recipe)

    @cached_property
    def _user_class(self) -> user_methods.UserClass | None:
        return user_methods.find(self.method) if ":" in self.method else None

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What run.json records of the request, apart from its encoders' versions."""
        procedure = find_method(self.method)
        facts = {
            "task": self.task.name,
            "method": self.method,
            "code": self._user_class and user_methods.text_digest(self._user_class),
            "code_digests": code_digests(procedure),
            "outline": procedure.outline()._asdict(),
            "seed": self.seed,
            "recipe": asdict(self.recipe),
            "framing": asdict(self.task.framing),
            "fingerprint": self.task.fingerprint,
        }
        return _as_json(facts)

    def backbones(self, saved: dict[str, Any] | None = None) -> dict[str, str | None]:
        """The version of each encoder. A `saved` run keeps the versions that it began with, if they are at hand."""
        found: dict[str, str | None] = dict.fromkeys(BACKBONES)
        for key, setting in BACKBONES.items():
            name = getattr(self.recipe, setting)
            if name and self.recipe.kind != "scratch":
                was = saved.get(key) if saved else None
                pinned = saved and saved["recipe"].get(setting) == name and is_on_hub(name)
                version = find_backbone(name, was if pinned else None).version
                found[key] = migrations.backbone_version(version, was)
        return found

    def recipe_in(self, saved: dict[str, Any]) -> dict[str, Any]:
        """The recipe as it compares with the `saved` run's. A run that was extended keeps its added rounds."""
        recipe, rounds = migrations.comparable_recipe(self.facts["recipe"], saved), saved["recipe"]["rounds"]
        if saved.get("continued_from", rounds) <= recipe["rounds"] < rounds:
            recipe["rounds"] = rounds
        if saved.get("before_views") and not self.names_view:
            recipe["field_of_view"] = saved["recipe"]["field_of_view"]
        if recipe["purity"] or recipe["target_temperature"] or not self.facts["outline"]["student"]:
            # No student learns at the calibrated temperature, so its lower limit has no effect.
            recipe["min_target_temperature"] = saved["recipe"]["min_target_temperature"]
        return recipe

    def changes(self, saved: dict[str, Any]) -> dict[str, str]:
        """How the request differs from a saved run: a sentence for each setting, and for "data" and "code".

        More rounds do not count as a difference, and nor does another folder for the same backbone.
        """
        names = ("method", "seed", *BACKBONES)
        wanted: dict[str, Any] = {**self.facts, **self.backbones(saved)}
        was = {name: saved.get(name) for name in names} | _as_json(asdict(build(Recipe, saved["recipe"])))
        now = {name: wanted[name] for name in names} | self.recipe_in(saved)
        now["rounds"] = min(now["rounds"], was["rounds"])
        if was["field_of_view"] == self.recipe.field_of_view:  # Another view has another framing.
            was["framing"], now["framing"] = Framing(**saved["framing"]).geometry, self.task.framing.geometry
        for key, setting in BACKBONES.items():
            if now[key] == was[key] is not None:
                now[setting] = was[setting]
            elif now[setting] != was[setting]:
                now[key] = was[key]  # Report the change of name, and not that of version too.
        found = {name: f"{name} was {was[name]!r} and is now {now[name]!r}" for name in now if was[name] != now[name]}
        found["data"] = "; ".join(differences(saved["fingerprint"], wanted["fingerprint"]))
        found["code"] = self._code_change(saved)
        if saved.get("from_int8") and not self.resuming:
            found["int8"] = "it was trained on int8 embeddings (`odstkit resume` goes on regardless)"
        return {name: words for name, words in found.items() if words}

    def _code_change(self, saved: dict[str, Any]) -> str:
        """A sentence on which code was edited, or "" for none. Upgrading odstkit or Python counts as no edit."""
        was, now = saved.get("code_digests", {}), self.facts["code_digests"]
        comparable = was.get("python") == now["python"]
        if saved["method"] != self.method:
            return ""
        texts = (self.facts["code"], self._user_class and migrations.digest_with_comments(self._user_class))
        if saved["code"] not in texts or (comparable and was["own"] != now["own"]):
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
        saved = folder.info()
        if saved.get("answers_from", 0) != folder.finished_rounds:
            write_json(folder.path / "run.json", saved | {"answers_from": folder.finished_rounds})


def _same_recipe(saved: dict[str, Any], request: Request) -> bool:
    return build(Recipe, saved["recipe"]) == build(Recipe, request.recipe_in(saved))


def _extend(folder: RunFolder, request: Request) -> None:
    """Give a started run the request's recipe, which may add rounds. Any other difference is refused."""
    saved = folder.info()
    changes = request.changes(saved)
    if changes:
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
    """Clear the folder, and save the task, the link to the label store and run.json in it."""
    task, backbones = request.task, request.backbones()
    device = choose_device(request.recipe.precision)
    store = project_store(task, [labels_folder(folder.path)])
    for stale in [*folder.path.glob("round-*"), folder.path / "neighbours"]:
        shutil.rmtree(stale, ignore_errors=True)
    for stale in folder.path.glob("job.*"):
        stale.unlink()
    save_task(task, folder.path)
    write_json(folder.path / LINK, asdict(Link.to(store.path, folder.path, given=False)))
    facts = {
        **backbones,
        "answers_from": 0,
        "began": date.today().isoformat(),
        "versions": versions(),
        "device": asdict(device) | {"hardware": device.describe()},
    }
    write_json(folder.path / "run.json", {"format": FORMAT} | request.facts | facts)
