"""Train one model into a folder. Base models are shared between runs through the cache."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from odstkit.files import atomic, cache_root, digest
from odstkit.methods import Procedure
from odstkit.methods.student import Lesson
from odstkit.models.model import Model
from odstkit.recipe import Recipe
from odstkit.runs.folder import RunFolder, versions
from odstkit.runs.inputs import Inputs
from odstkit.training import checkpoint
from odstkit.training.loop import Trainer
from odstkit.training.rows import Data


@dataclass(frozen=True)
class Fitter:
    folder: RunFolder
    inputs: Inputs
    procedure: Procedure
    recipe: Recipe
    seed: int

    def model(self, home: Path, round: int, fold: int, lesson: Callable[[], tuple[Data, Lesson | None]]) -> Model:
        """The model in `home`, trained first if need be. Fold 0 is a round's main model."""

        def train(path: Path) -> None:
            data, taught = lesson()
            key = (self.seed, round, fold)
            model = self.inputs.new_model(self._outputs, key)
            if round and self.recipe.warm_start:
                teacher = self.folder.round(round - 1) / path.relative_to(self.folder.round(round))
                model.load_state_dict(checkpoint.load(teacher))
            with data.device.own_randomness():
                data.device.reseed(*key)
                method = self.procedure.method(model, data, self.recipe, taught)
            what = (f"Student {round}" if round else "Base model") + f", fold {fold}" * (fold > 0)
            Trainer(model, method, data, self.recipe.phases(round), key, home).fit(what)

        self.folder.stage(home / "model.pt", train if round else self.shared(train, fold, "training.json"))
        model = self.inputs.blank_model(self._outputs)
        model.load_state_dict(checkpoint.load(home / "model.pt"))
        return self.inputs.device.place(model).eval()

    @property
    def _outputs(self) -> int:
        return len(self.inputs.task.classes) + self.procedure.base.background

    def shared(self, make: Callable[[Path], None], about: object, *beside: str) -> Callable[[Path], None]:
        """`make`, unless another run made that file from the same inputs: then copy it, and those `beside` it."""

        def copy(source: Path, target: Path, names: tuple[str, ...]) -> None:
            for name in names:
                with atomic(target / name) as draft:
                    shutil.copyfile(source / name, draft)

        def make_or_copy(path: Path) -> None:
            store = cache_root() / "base-models-1" / digest(self._key(), about, path.name)
            if (store / path.name).exists():
                copy(store, path.parent, (*beside, path.name))
            else:
                make(path)
                copy(path.parent, store, (*beside, path.name))

        return make_or_copy

    def _key(self) -> list[object]:
        """All that a base model depends on. The test set and the pool's hidden labels are not part of it."""
        seen, device = self.inputs.task.fingerprint, self.inputs.device
        data = [seen["labelled"], seen["validation"], seen["pool"]["content"], self.inputs.task.framing]
        code = [self.procedure.base.__name__, versions(), self.inputs.backbone and self.inputs.backbone.version]
        return [data, code, self.recipe.training(), self.seed, device.type, device.precision]
