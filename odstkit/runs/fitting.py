"""Train one model into a folder, or score a set with it. Base models are shared between runs through the cache."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from odstkit.cache import is_sound, kept_folder
from odstkit.data.shard import content_hash
from odstkit.errors import Damaged
from odstkit.files import atomic, cache_root, digest
from odstkit.methods import Procedure
from odstkit.methods.student import Lesson
from odstkit.models.model import Model
from odstkit.recipe import Recipe
from odstkit.runs import crew
from odstkit.runs.code import code_digests
from odstkit.runs.folder import RunFolder, versions
from odstkit.runs.inputs import Inputs
from odstkit.runs.workshop import Stages
from odstkit.stages.scores import compact
from odstkit.training import checkpoint
from odstkit.training.loop import Trainer
from odstkit.training.method import Method
from odstkit.training.rows import Data, Rows
from odstkit.training.scoring import ScoreFile, logits_of
from odstkit.training.team import ALONE, Team

Material = tuple[Data, Lesson | None]


@dataclass(frozen=True)
class Fitter:
    """A model is known by its round and its fold. Fold 0 is a round's main model."""

    folder: RunFolder
    inputs: Inputs
    procedure: Procedure
    recipe: Recipe
    seed: int
    stage: str = ""
    """The subfolder of a model that only prepares another."""

    def home(self, round: int, fold: int) -> Path:
        return self.folder.round(round) / self.stage / (f"fold-{fold}" if fold else "")

    def model(self, round: int, fold: int, material: Callable[[], Material]) -> Model:
        """Trained first, if need be."""

        def train(_: Path) -> None:
            given = material()
            with self.summon("share_training", round, fold) as team:
                self.train(round, fold, given, team)

        path = self.home(round, fold) / "model.pt"
        if not path.exists() and (self.home(round, fold) / "metrics.json").exists():
            # A new one might not be the model that the round's results are of.
            raise Damaged(path, "the file is missing")
        self.folder.stage(path, train if round else self.shared(train, fold, "training.json"))
        model = self.inputs.blank_model(self.recipe, self._outputs)
        model.load_state_dict(checkpoint.load(path))
        return self.inputs.device.place(model).eval()

    def train(self, round: int, fold: int, material: Material, team: Team) -> None:
        what = self.stage.capitalize() or (
            f"Student {round}" if round else "Base model" if self.procedure.self_training else "Training"
        )
        self.trainer(round, fold, material, team).fit(f"{what}, fold {fold}" if fold else what)

    def trainer(self, round: int, fold: int, material: Material, team: Team = ALONE) -> Trainer:
        key = (self.seed, round, fold, *self.stage.encode())
        model = self.inputs.new_model(self.recipe, self._outputs, key)
        if round and self.recipe.warm_start:
            model.load_state_dict(checkpoint.load(self.home(round - 1, fold) / "model.pt"))
        method = self._method(model, material, key)
        return Trainer(model, method, material[0], self.recipe.phases(round), key, self.home(round, fold), team)

    def trained_method(self, model: Model, material: Material) -> Method:
        """The method of round 0 as training left it."""
        method = self.inputs.device.place(self._method(model, material, (self.seed,)))
        if (path := self.home(0, 0) / "method.pt").exists():
            method.load_state_dict(checkpoint.load(path))
        return method.eval()

    def _method(self, model: Model, material: Material, key: tuple[int, ...]) -> Method:
        data, lesson = material
        with data.device.own_randomness():
            data.device.reseed(*key)
            method = self.procedure.method(model, data, self.recipe, lesson)
        method.prepare(Stages(self), data)
        return method

    @property
    def _outputs(self) -> int:
        return len(self.inputs.task.classes) + self.procedure.base.background

    def summon(self, work: str, *arguments: Any) -> AbstractContextManager[Team]:
        return nullcontext(ALONE) if self.stage else crew.summon(self.folder.path, work, *arguments)

    def write_scores(self, model: Model, rows: Rows, path: Path, role: str, team: Team = ALONE) -> ScoreFile:
        """This rank's chunks. The caller finishes the file."""

        def score(index: np.ndarray) -> np.ndarray:
            logits = logits_of(model, rows, index).numpy()
            return compact(logits, len(self.inputs.task.classes)) if role == "pool" else logits

        file = ScoreFile(path, len(rows), rows.device)
        file.write(score, f"Scoring the {role} images", team)
        return file

    def shared(self, make: Callable[[Path], None], about: object, *beside: str) -> Callable[[Path], None]:
        """`make`, unless another run made that file from the same inputs: then copy it, and those `beside` it."""

        def make_or_copy(path: Path) -> None:
            weights = path.name != "model.pt" and content_hash((self.home(0, 0) / "model.pt").read_bytes())
            key, names = digest(weights or crew.launched().size, self._key(), about, path.name), (*beside, path.name)

            def fill(draft: Path) -> None:
                for name in names:
                    shutil.copyfile(path.parent / name, draft / name)

            store = cache_root() / "base-models-2" / key
            if is_sound(store):
                for name in names:
                    with atomic(path.parent / name) as draft:
                        shutil.copyfile(store / name, draft)
            else:
                make(path)
                kept_folder(store, fill)

        return make_or_copy if self.procedure.self_training and not self.stage else make

    def _key(self) -> list[object]:
        """All that a base model depends on. The test set and the pool's hidden labels are not part of it."""
        seen, device = self.inputs.task.fingerprint, self.inputs.device
        data = [seen["labelled"], seen["validation"], seen["pool"]["content"], self.inputs.task.framing]
        data += [self.inputs.task.copies]  # It decides the folds of the labelled images.
        backbone = self.inputs.backbone and self.inputs.backbone.version
        code = [self.procedure.base.__name__, code_digests(Procedure(self.procedure.base)), versions(), backbone]
        return [data, code, self.recipe.training(), self.seed, device.type, device.precision]
