"""Train one of a run's models, and score a set of images with it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from odstkit.compute.distributed import SINGLE, Process
from odstkit.data import Task
from odstkit.data.duplicates import close_pairs
from odstkit.errors import OdstError, some
from odstkit.heads.focus import FittedFocus
from odstkit.methods.outlier_exposure import Oe
from odstkit.methods.procedure import Procedure
from odstkit.methods.purity import Background
from odstkit.recipe import CROSS_FITTING, SECOND_LOOK
from odstkit.selftrain.crossfit import Folds
from odstkit.selftrain.first_look import FirstLook
from odstkit.stages import HeldOut, Scores
from odstkit.stages.scores import BLOCK, NOTHING, compact
from odstkit.training import Callback, Device, Inputs, Method, Model, Recipe, Rows, TrainingSet
from odstkit.training.loop import Trainer
from odstkit.training.neighbours import Neighbours
from odstkit.training.own_module import Module
from odstkit.training.scoring import logits_of, outputs_of


class ModelSpec(NamedTuple):
    """Names one of a run's models, and says how it trains. Fold 0 is a round's main model."""

    round: int
    fold: int
    method: type[Method]
    recipe: Recipe
    helper: str = ""
    """The name of a helper model, which a compared method trains before its own. It is empty for any other."""

    @property
    def name(self) -> str:
        return "/".join(filter(None, [f"round-{self.round}", self.helper, f"fold-{self.fold}" if self.fold else ""]))

    @property
    def title(self) -> str:
        what = self.helper.capitalize() or (f"Student {self.round}" if self.round else "Training")
        return f"{what}, fold {self.fold}" if self.fold else what


class ScoreSpec(NamedTuple):
    """Names the scores of one round's models on one of the task's sets."""

    round: int
    role: str
    cross_fitted: bool = False
    helper: str = ""
    alone: bool = False
    """Whether cross-fitted scores leave out each image's neighbours, as the score of a new image must."""


class Models:
    """Trains and scores in memory. `runs.SavedModels` overrides `fit`, `outputs` and `nearest` to save them."""

    def __init__(
        self,
        task: Task,
        procedure: Procedure,
        seed: int,
        device: Device,
        backbone: str | None = None,
        second_backbone: str | None = None,
        module: Module | None = None,
    ) -> None:
        """`backbone` and `second_backbone` pin the versions of pretrained models. `module` is a user's own model."""
        self.task, self.seed = task, seed
        self.procedure, self.recipe = procedure, procedure.recipe
        self.inputs = self.first_inputs = Inputs(
            task, self.recipe, device, backbone, procedure.network, module=module, focus=lambda: self.focus
        )
        if self.recipe.second_look:
            self.first_inputs = Inputs(task, self.recipe, device, backbone)
            self.inputs = Inputs(task, self.recipe.last_look, device, second_backbone, procedure.network, self._passed)
        self.folds = Folds(task, self.recipe)
        self.ood_score = procedure.ood_score if "ood_score" in procedure.outline().replaced else None
        self.callback: Callback | None = None

    @cached_property
    def focus(self) -> FittedFocus | None:
        """Where the models look in each image. None if there are no regions to choose from."""
        backbone = self.inputs.backbone
        return self.fit_focus() if self.recipe.may_use_regions and backbone and backbone.region_width else None

    def fit_focus(self) -> FittedFocus:
        known = self.inputs.embedder.embed(self.task.known, "labelled images")
        return FittedFocus.of(self.task, known, self.inputs.features("pool"))

    @cached_property
    def first_look(self) -> FirstLook | None:
        return self.look_first() if self.recipe.second_look else None

    def look_first(self) -> FirstLook:
        """Cross-fit linear heads with a background output on the first encoder, whatever the method."""
        recipe = replace(self.folds.recipe, second_look=None, second_look_size=None, hidden=0, options={}, purity=0.9)
        recipe = replace(recipe, **{name: CROSS_FITTING["frozen"][name] for name in SECOND_LOOK})
        first = Models(self.task, Oe(recipe), self.seed, self.inputs.device)
        first.inputs, first.folds = self.first_inputs, Folds(self.task, recipe, self.folds.by_events)
        heads = []
        for fold in range(1, 1 + first.recipe.folds):
            data = first.inputs.training_set(first.folds.labelled(fold))
            heads.append(first.fit(first.spec(0, fold), replace(data, withheld=first.folds.pool_rows(fold))))
        pool, known = (first.scores(ScoreSpec(0, role, cross_fitted=True), heads) for role in ("pool", "known"))
        sets = {role: first.inputs.features(role) for role in self.task.sets}
        return FirstLook.of(heads, HeldOut(pool, known, first.folds.known.labels), sets, self.recipe.second_look_share)

    def _passed(self, role: str) -> np.ndarray:
        assert self.first_look is not None
        return self.first_look.passed[role]

    def spec(self, round: int, fold: int = 0) -> ModelSpec:
        method = self.procedure.student if round and self.procedure.student else self.procedure.base
        if fold:
            method = Background
        elif len(self.task.classes) == 1:
            method = self.procedure.with_background or method
        return ModelSpec(round, fold, method, self.folds.recipe if fold else self.recipe)

    def fit(self, spec: ModelSpec, data: TrainingSet, parent: Model | None = None) -> Model:
        """Train a model. `parent` is the same fold's model of the round before, for a warm start."""
        trainer = self.trainer(spec, data, parent)
        trainer.fit(spec.title)
        self._method = trainer.method
        return self.with_weights(spec, trainer.best["weights"])

    def trainer(
        self,
        spec: ModelSpec,
        data: TrainingSet,
        parent: Model | None = None,
        folder: Path | None = None,
        process: Process = SINGLE,
    ) -> Trainer:
        key = (self.seed, spec.round, spec.fold, *spec.helper.encode())
        model = self.with_heads(self.inputs.new_model(spec.recipe, data.classes + spec.method.background, key), key)
        if parent is not None and spec.recipe.warm_start:
            model.load_state_dict(parent.state_dict())
        method = self.new_method(spec, model, data, key)
        phases = spec.recipe.phases(spec.round)
        callback = self.callback and partial(self.callback, spec.name)
        return Trainer(model, method, data, phases, key, folder, process, self.procedure.augment, callback)

    def with_heads(self, model: Model, key: tuple[int, ...] = (0,)) -> Model:
        with self.inputs.device.own_randomness():
            self.inputs.device.reseed(*key, *b"heads")
            return self.procedure.with_heads(model)

    def new_method(self, spec: ModelSpec, model: Model, data: TrainingSet, key: tuple[int, ...]) -> Method:
        with data.device.own_randomness():
            data.device.reseed(*key)
            method = spec.method(model, data, spec.recipe)
        if spec.round:
            vars(method)["student_loss"] = self.procedure.student_loss
        method.prepare(HelperModels(self), data)
        return method

    def trained_method(self, model: Model, data: TrainingSet) -> Method:
        """The method object of a compared method, as training left it."""
        return self._method.eval()

    def with_weights(self, spec: ModelSpec, weights: dict[str, torch.Tensor]) -> Model:
        model = self.with_heads(self.inputs.blank_model(spec.recipe, len(self.task.classes) + spec.method.background))
        model.load_state_dict(weights)
        return self.inputs.device.place(model).eval()

    def scores(self, spec: ScoreSpec, models: list[Model]) -> Scores:
        """Uncalibrated scores for a set. If they are cross-fitted, each image is scored by its own fold's model."""
        passed = self._passed(spec.role) if self.first_look else None
        return Scores.of(self.outputs(spec, models), len(self.task.classes), 1.0, self.ood_score is not None, passed)

    def scores_by(self, model: Model, round: int, rows: np.ndarray) -> Scores:
        """One fold model's scores for some pool rows, whichever folds they are in."""
        _, score = self.scorer(ScoreSpec(round, "pool", cross_fitted=True), [model] * self.recipe.folds)
        outputs = [score(block) for block in np.array_split(rows, len(rows) // BLOCK + 1)]
        return Scores.of(np.concatenate(outputs), len(self.task.classes), 1.0, self.ood_score is not None)

    def outputs(self, spec: ScoreSpec, models: list[Model]) -> np.ndarray:
        count, score = self.scorer(spec, models)
        return score(np.arange(count))

    def scorer(self, spec: ScoreSpec, models: list[Model]) -> tuple[int, Callable[[np.ndarray], np.ndarray]]:
        """The size of a set, and a function that gives the models' outputs for some of its rows."""
        role, classes = spec.role, len(self.task.classes)
        rows = self.inputs.rows(self.folds.known, "known images") if role == "known" else self.inputs.rows_of(role)
        smoothed = spec.cross_fitted and not spec.alone and self.folds.recipe.smooths
        neighbours = self._neighbours if smoothed else None
        nearest = self.nearest(role, rows, neighbours) if neighbours else NOTHING

        def outputs(model: Model, index: np.ndarray) -> torch.Tensor:
            if neighbours is None:
                return logits_of(model, rows, index, self.ood_score)
            features = neighbours.smooth(rows[index], torch.from_numpy(nearest[index]))
            return outputs_of(model, model.prepare(features), self.ood_score).cpu()

        def by_fold(index: np.ndarray) -> np.ndarray:
            fold = self.folds.of(role, index) if spec.cross_fitted else np.ones(len(index))
            parts = [outputs(model, index[fold == number]) for number, model in enumerate(models, 1)]
            return torch.cat(parts).numpy()[np.argsort(np.argsort(fold, kind="stable"))]

        def score(index: np.ndarray) -> np.ndarray:
            if self.first_look and role not in ("known", "labelled", "validation"):
                seen = self._passed(role)[index]
                found = self.first_look.merged(by_fold(index[seen]), seen, self.first_inputs.features(role), index)
            else:
                found = by_fold(index)
            return compact(found, classes) if role == "pool" and not self.ood_score else found

        return len(rows), score

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self.inputs.pool, self.folds.recipe.neighbours, self.inputs.looked_at("pool"))

    def nearest(self, role: str, rows: Rows, neighbours: Neighbours) -> np.ndarray:
        """Each image's nearest pool images, which are the same in every round."""
        seen = np.arange(len(rows)) if role == "known" else self.inputs.looked_at(role)
        found = np.zeros((len(rows), neighbours.count), np.int32)
        for block in np.array_split(seen, len(seen) // 50_000 + 1):
            found[block] = neighbours.of(rows[block], block if role == "pool" else None).cpu().numpy()
        return found


@dataclass(frozen=True)
class HelperModels:
    """Trains and scores the helper models of a compared method, in `Method.prepare`."""

    models: Models

    def train(self, name: str, method: type[Method], recipe: Recipe, data: TrainingSet) -> Model:
        return self.models.fit(ModelSpec(0, 0, method, recipe, name), data)

    def score(self, name: str, model: Model) -> Scores:
        """The model's uncalibrated scores for the pool."""
        return self.models.scores(ScoreSpec(0, "pool", helper=name), [model])

    def near_test(self, distance: float) -> np.ndarray:
        """The pool rows within an L2 distance of a test image, on the 0..255 scale. No label is read."""
        task = self.models.task
        if task.test is None:
            return NOTHING
        return np.concatenate([pairs.row for pairs in close_pairs(task.pool, task.test, distance / 255)])

    def listed(self, path: str) -> np.ndarray:
        """The pool rows whose ids a file lists, one a line."""
        lines = Path(path).expanduser().read_text(encoding="utf-8-sig", errors="replace").splitlines()
        wanted, pool = {line.strip() for line in lines} - {""}, self.models.task.pool
        rows = np.concatenate([rows[[id in wanted for id in pool.ids_at(rows)]] for rows in pool.blocks()])
        if not len(rows):
            raise OdstError(f"{path} lists none of the pool's ids, which look like {some(pool.ids_at(np.arange(1)))}.")
        return rows
