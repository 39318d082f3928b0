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
from odstkit.runs import earlier_formats
from odstkit.runs.folder import RunFolder, versions
from odstkit.runs.round_files import FIRST_LOOK
from odstkit.selftrain.first_look import FirstLook
from odstkit.selftrain.models import Models, ModelSpec, ScoreSpec
from odstkit.storage.cache import cached_folder, is_sound
from odstkit.storage.code_digests import code_digests
from odstkit.storage.files import atomic, cache_root, digest, map_array, stamp, write_array
from odstkit.training import Method, Model, Rows, TrainingSet, checkpoint
from odstkit.training.neighbours import Neighbours
from odstkit.training.scoring import ScoreFile


class SavedModels(Models):
    def __init__(self, folder: RunFolder, *given: Any) -> None:
        super().__init__(*given)
        self.folder, self._format = folder, folder.info()["format"]
        self._loaded: dict[tuple[int, str, str], Model] = {}

    def spec(self, round: int, fold: int = 0) -> ModelSpec:
        return earlier_formats.model_spec(super().spec(round, fold), self.procedure, self._format)

    def look_first(self) -> FirstLook:
        return self.folder.saved(0, FIRST_LOOK, super().look_first)

    @property
    def _world_size(self) -> int:
        """Heads on frozen features train and score in seconds, so under torchrun only their embedding is shared."""
        return 1 if self.recipe.kind == "frozen" else launched().world_size

    def _ranks(self, *job: Any) -> AbstractContextManager[Process]:
        return all_ranks(self.folder.path, *job) if self._world_size > 1 else nullcontext(SINGLE)

    def weights(self, spec: ModelSpec) -> Path:
        return self.folder.path / spec.name / "model.pt"

    def fit(self, spec: ModelSpec, data: TrainingSet, parent: Model | None = None) -> Model:
        def train() -> None:
            self.inputs.device.announce()
            with self._ranks("model", spec.round, spec.fold) as process:
                self.trainer(spec, data, parent, path.parent, process).fit(spec.title)

        if (path := self.weights(spec)).with_name("metrics.json").exists() and not path.exists():
            raise Damaged(path, "the file is missing")  # A new one might not be the model that was measured.
        self.folder.ensure(path, lambda: self._shared(spec, train, path, "training.json", self._world_size))
        return self.load(spec)

    def load(self, spec: ModelSpec) -> Model:
        """Load a saved model. The models of one round at a time stay in memory."""
        if (key := (spec.round, spec.name, stamp(self.weights(spec)))) not in self._loaded:
            self._loaded = {other: model for other, model in self._loaded.items() if other[0] == spec.round}
            self._loaded[key] = self.with_weights(spec, checkpoint.load(self.weights(spec)))
        return self._loaded[key]

    def trained_method(self, model: Model, data: TrainingSet) -> Method:
        method = self.inputs.device.place(self.new_method(self.spec(0), model, data, (self.seed,)))
        if (path := self.folder.round(0) / "method.pt").exists():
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
        """`make` a base model's file and the one `beside` it, unless another run has made them from the same inputs."""
        outline, files = self.procedure.outline(), [path.with_name(beside), path]
        customised = {"network", "augment", "ood_score"} & {*outline.replaced} or spec.method.settings()
        if spec.round or spec.helper or customised or not outline.self_training or launched().rank:
            return make()
        seen, inputs = self.task.fingerprint, self.inputs  # The test set and the pool's truth are no part of the key.
        data = [seen["labelled"], seen["validation"], seen["pool"]["content"], self.task.framing, self.task.copies]
        code = [
            spec.method.__name__,
            code_digests(spec.method),
            versions(),
            [each.backbone and each.backbone.version for each in (self.first_inputs, inputs)],
        ]
        first_look = self.first_look and content_hash(self.first_look.passed["pool"])
        settings = [
            spec.recipe.training(),
            first_look,
            self.seed,
            spec.fold,
            inputs.device.type,
            inputs.device.precision,
        ]
        store = cache_root() / "base-models-2" / digest(data, code, settings, path.name, more_key)
        if is_sound(store):
            for file in files:
                with atomic(file) as draft:
                    shutil.copyfile(store / file.name, draft)
        else:
            make()
            cached_folder(store, lambda draft: [shutil.copyfile(file, draft / file.name) for file in files])
