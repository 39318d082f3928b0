"""Models and their scores, saved in a run's folder. Runs share their base models through the cache."""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from odstkit.compute.distributed import SINGLE, Process, all_ranks, launched
from odstkit.data.shard import content_hash
from odstkit.errors import Damaged
from odstkit.heads.focus import FittedFocus
from odstkit.runs import migrations
from odstkit.runs.folder import RunFolder, versions
from odstkit.runs.round_files import FIRST_LOOK, FOCUS
from odstkit.selftrain.crossfit import Folds
from odstkit.selftrain.first_look import FirstLook
from odstkit.selftrain.models import Models, ModelSpec, ScoreSpec
from odstkit.storage.cache import cached_folder, is_sound, sole_maker
from odstkit.storage.code_digests import code_digests
from odstkit.storage.files import atomic, cache_root, digest, map_array, stamp, write_array
from odstkit.training import Method, Model, Rows, TrainingSet, checkpoint
from odstkit.training.neighbours import Neighbours
from odstkit.training.scoring import ScoreFile


class SavedModels(Models):
    def __init__(self, folder: RunFolder, *given: Any) -> None:
        super().__init__(*given)
        self.folder, self._format = folder, folder.info()["format"]
        self.folds = Folds(self.task, self.recipe, by_events=self._format >= 3)  # Older runs keep their folds.
        self._loaded: dict[tuple[int, str, str], Model] = {}

    def spec(self, round: int, fold: int = 0) -> ModelSpec:
        return migrations.model_spec(super().spec(round, fold), self.procedure, self._format)

    def fit_focus(self) -> FittedFocus:
        return self.folder.saved(0, FOCUS, super().fit_focus)

    def look_first(self) -> FirstLook:
        return self.folder.saved(0, FIRST_LOOK, super().look_first)

    @property
    def _world_size(self) -> int:
        """How many ranks share training and scoring. Heads on frozen features take seconds, so rank 0 does them."""
        return 1 if self.recipe.kind == "frozen" else launched().world_size

    def _ranks(self, *job: Any) -> AbstractContextManager[Process]:
        """A block that all ranks run. `job` is the `SavedSteps` method, with its arguments, that leads to it."""
        return all_ranks(self.folder.path, *job) if self._world_size > 1 else nullcontext(SINGLE)

    def weights(self, spec: ModelSpec) -> Path:
        return self.folder.path / spec.name / "model.pt"

    def fit(self, spec: ModelSpec, data: TrainingSet, parent: Model | None = None) -> Model:
        def train() -> None:
            self.inputs.device.announce()
            with self._ranks("model", spec.round, spec.fold) as process:
                self.trainer(spec, data, parent, path.parent, process).fit(spec.title)

        path = self.weights(spec)
        if path.with_name("metrics.json").exists() and not path.exists():
            raise Damaged(path, "the file is missing")  # Retraining might not give the model that was measured.
        self.folder.ensure(path, lambda: self._shared(spec, train, path, "training.json", self._world_size))
        return self.load(spec)

    def load(self, spec: ModelSpec) -> Model:
        """Load a saved model. The models of one round at a time stay in memory."""
        key = (spec.round, spec.name, stamp(self.weights(spec)))
        if key not in self._loaded:
            self._loaded = {other: model for other, model in self._loaded.items() if other[0] == spec.round}
            self._loaded[key] = self.with_weights(spec, checkpoint.load(self.weights(spec)))
        return self._loaded[key]

    def trained_method(self, model: Model, data: TrainingSet) -> Method:
        method = self.inputs.device.place(self.new_method(self.spec(0), model, data, (self.seed,)))
        path = self.folder.round(0) / "method.pt"
        if path.exists():
            method.load_state_dict(checkpoint.load(path))
        return method.eval()

    def outputs(self, spec: ScoreSpec, models: list[Model]) -> np.ndarray:
        return map_array(self.write_outputs(spec, models))

    def write_outputs(self, spec: ScoreSpec, models: list[Model]) -> Path:
        def write() -> None:
            count, score = self.scorer(spec, models)
            file = ScoreFile(path, count, self.inputs.device)
            with self._ranks("write_scores", spec) as process:
                file.write(score, f"Scoring the {spec.role} images", process)
            if process.rank == 0:
                file.finish()

        def write_or_copy() -> None:
            base = self.spec(0)
            self._shared(base, write, path, "pool.json", content_hash(self.weights(base).read_bytes()))

        path = self.folder.scores(spec)
        return self.folder.ensure(path, write_or_copy if spec == ScoreSpec(0, "pool") else write)

    def nearest(self, role: str, rows: Rows, neighbours: Neighbours) -> np.ndarray:
        path, find = self.folder.path / "neighbours" / f"{role}.npy", super().nearest
        return np.array(map_array(self.folder.ensure(path, lambda: write_array(path, find(role, rows, neighbours)))))

    def _shared(self, spec: ModelSpec, make: Callable[[], None], path: Path, beside: str, more_key: int) -> None:
        """Write `path` and the file `beside` it with `make`. A base model's come from the cache if it has them.

        While another run is making the same base model, this one waits for it.
        """
        outline, inputs = self.procedure.outline(), self.inputs
        customised = {"network", "augment", "ood_score"} & {*outline.replaced} or spec.method.settings()
        if spec.round or spec.helper or customised or not outline.self_training or launched().rank:
            return make()
        seen = self.task.fingerprint  # The test set and the pool's truth are no part of the key.
        data = [seen["labelled"], seen["validation"], seen["pool"]["content"], self.task.framing, self.task.copies]
        data.append(self.folds.by_events)
        if self.focus and self.focus.focus.share:
            data += [content_hash(np.ravel(each)) for each in self.focus.arrays().values()]
        backbones = [each.backbone and each.backbone.version for each in (self.first_inputs, inputs)]
        code = [spec.method.__name__, code_digests(spec.method), versions(), backbones]
        passed = self.first_look and content_hash(self.first_look.passed["pool"])
        settings = [spec.recipe.training(), passed, self.seed, spec.fold, inputs.device.type, inputs.device.precision]
        store = cache_root() / "base-models-2" / digest(data, code, settings, path.name, more_key)
        files = [path.with_name(beside), path]
        with sole_maker(store.with_suffix(".making")):  # `cached_folder` takes the lock of `store` itself.
            if is_sound(store):
                for file in files:
                    with atomic(file) as draft:
                        shutil.copyfile(store / file.name, draft)
                path.with_name("checkpoint.pt").unlink(missing_ok=True)
            else:
                make()
                cached_folder(store, lambda draft: [shutil.copyfile(file, draft / file.name) for file in files])
