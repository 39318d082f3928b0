"""One round of a run, as a `Result`. Its parts are read when they are first used, so predicting needs no pool."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from odstkit.compute.device import choose_device
from odstkit.data import Framing, Images, join
from odstkit.data.snapshot import saved_sources
from odstkit.embeddings import Embedder
from odstkit.errors import OdstError
from odstkit.heads.focus import boxes_in
from odstkit.labels import Feedback
from odstkit.methods.settings import method_title
from odstkit.metrics import UNKNOWN
from odstkit.models.encoders import find_backbone
from odstkit.recipe import short_model
from odstkit.remedies import command
from odstkit.result import Accept, Description, Growth, Result
from odstkit.runs import growth, notices
from odstkit.runs.classifier import RunClassifier
from odstkit.runs.run import Run
from odstkit.selftrain.evaluation import by_truth
from odstkit.stages import PoolScores, Selection
from odstkit.stages.purity import chance_at
from odstkit.stages.scores import BLOCK

NO_CLAIM = "Apart from proposed_purity, these figures only steered the rounds. They can be far off, and are no claim."


class RunResult(Result):
    """Its pool is the run's own, then the photos that `grow` took in, then confirmed images from outside both."""

    kind = "run"

    def __init__(self, run: Run, round: int | None = None) -> None:
        self.run, self.path, self.classes, self.labels = run, run.path, run.classes, run.labels
        self.name, self.framing = run.info["task"], Framing(**run.info["framing"])
        self.purity = run.recipe.purity or self.purity
        self.round = run.best if round is None else round
        saved = [each for each in range(run.rounds + 1) if (run.folder.round(each) / "selection.npz").exists()]
        self.rounds = sorted({0, *saved})  # Choosing round 0 computes it.

    @classmethod
    def open(cls, given: object, round: int | None) -> RunResult | None:
        if isinstance(given, Run):
            return cls(given, round)
        files = [Path(str(given), name).expanduser() for name in ("run.json", "task.json")]
        return cls(Run.open(str(given)), round) if any(map(Path.is_file, files)) else None

    @property
    def engine(self) -> Run:
        return self.run

    def result(self, round: int | None = None) -> RunResult:
        return RunResult(self.run, round)

    # The pool

    @cached_property
    def _added(self) -> growth.Added:
        return growth.added_photos(self.run, self.round)

    @cached_property
    def _scored(self) -> Images:
        own = self.run.task.pool
        return join([own, self._added.images]) if len(self._added.images) else own

    def _confirmed_elsewhere(self) -> list[Images]:
        """The confirmed images that are not in the scored pool, such as a search's finds that the run learnt from.

        They are taken from the pool's source if it has them, and otherwise from the labelled images.
        """
        history = self.labels.history()
        inside = {answer.key for _, answer in Feedback.on(self._scored, history, self.classes).answers}
        outside = [answer for answer in history if answer.key not in inside]
        if not any(answer.label.answer == "relevant" for answer in outside):
            return []
        places, found = [self.run.task.known.once()], []
        with suppress(OdstError):
            places.insert(0, growth.present_pool(self.run))
        for images in places:
            feedback = Feedback.on(images, outside, self.classes)
            found.append(images.subset(np.unique([row for row, _ in feedback.answers]).astype(np.int64)).unlabelled())
            taken = {answer.key for _, answer in feedback.answers}
            outside = [answer for answer in outside if answer.key not in taken]
        return [images for images in found if len(images)]

    @cached_property
    def pool(self) -> Images:  # type: ignore[override]
        elsewhere = self._confirmed_elsewhere()
        return join([self._scored, *elsewhere]) if elsewhere else self._scored

    @cached_property
    def truth(self) -> np.ndarray | None:  # type: ignore[override]
        truth = self.run.task.truth
        if truth is None or len(truth) == len(self.pool):
            return truth
        return np.append(truth, np.full(len(self.pool) - len(truth), UNKNOWN))

    @property
    def labelled(self) -> Images:  # type: ignore[override]
        return self.run.task.labelled

    @property
    def splits(self) -> dict[str, Images]:
        task = self.run.task
        sets = {"train": task.labelled, "validation": task.validation if task.held_out else None, "test": task.test}
        return {split: images for split, images in sets.items() if images is not None}

    def sources(self) -> list[Path]:
        return saved_sources(self.path)

    def move_command(self) -> str:
        return command("resume", self.path, pool="PATH")

    def grow(self) -> Growth:
        self.check_scored()
        return growth.grow(self.run, self.round)

    # The model's view of it

    @cached_property
    def selection(self) -> Selection:  # type: ignore[override]
        own, added = self.run.select(self.round), self._added
        rows = np.flatnonzero(added.accepted)
        return own.plus(len(self.run.task.pool) + rows, added.label[rows], added.score[rows]) if len(rows) else own

    @cached_property
    def answers(self) -> Feedback:  # type: ignore[override]
        own, size = self.run.verdicts(self.round), len(self.run.task.pool)
        if len(self.pool) == size:
            return own
        return own + Feedback.on(self.pool, self.labels.history(), self.classes, np.arange(size, len(self.pool)))

    def scores(self, rows: np.ndarray) -> PoolScores:
        own, size = self.run.score(self.round), len(self.run.task.pool)
        label, score = np.full(len(rows), -1), np.full(len(rows), np.nan)
        for block in np.array_split(np.flatnonzero(rows < size), len(rows) // BLOCK + 1):
            label[block], score[block] = own.top(rows[block])
        added = (rows >= size) & (rows < len(self._scored))
        label[added], score[added] = self._added.label[rows[added] - size], self._added.score[rows[added] - size]
        return PoolScores(label, score, chance_at(self.selection.curve, score))

    @cached_property
    def _embedder(self) -> Embedder:
        recipe, info = self.run.recipe, self.run.info
        backbone = find_backbone(recipe.model, info["backbone"])
        return Embedder(backbone, recipe.image_size, choose_device("auto", info["device"]))

    def model_boxes(self, rows: np.ndarray, labels: np.ndarray, clicks: np.ndarray) -> np.ndarray:
        focus = self.run.focus() if len(rows) else None
        if focus is None:
            return super().model_boxes(rows, labels, clicks)
        images = self.pool.subset(rows)
        with suppress(OdstError):  # An image that is gone from both the cache and the disk has no box.
            self._embedder.embed(images)
        return boxes_in(focus, self._embedder.cached(images), labels, clicks)

    def check_scored(self) -> None:
        finished = len(self.run.metrics)
        if not finished:
            raise OdstError(f"{self.path} has no finished round yet. Go on with: {command('resume', self.path)}")
        if not 0 <= self.round < finished:
            raise OdstError(f"{self.path} has finished the rounds 0 to {finished - 1}, and no round {self.round}.")

    def classifier(self, accept: Accept, embeddings: str | Path | None) -> RunClassifier:
        self.check_scored()
        return RunClassifier(self.run, self.round, accept, embeddings)

    # What it says of itself

    @property
    def export_name(self) -> tuple[str, ...]:
        return self.path.parent.name, self.path.name

    def notify(self) -> None:
        self.run.notify()

    def notices(self) -> list[str]:
        return notices.notices(self.run)

    def describe(self) -> Description:
        run, estimate, used = self.run, self.run.estimate(self.round), self.run.feedback(self.round)
        proposed = (each.index[np.isfinite(each.score)] for each in (run.select(self.round), self.curated.selection))
        if len(np.setxor1d(*proposed)):  # The range is about the round's own images, before later answers and photos.
            estimate = replace(estimate, proposed_purity=None)
        return Description(
            title=f"{method_title(run.method)} on {self.name}",
            subtitle=f"{short_model(run.recipe.model)}, seed {run.seed}, on {run.info['device']['hardware']} in "
            f"{run.info['device']['precision']}." + (f" Begun on {run.info['began']}." if "began" in run.info else ""),
            purity=str(estimate) if self.truth is None or estimate.proposed_purity else "",
            outcome=self._outcome(),
            warnings=estimate.warnings,
            method=notices.about_method(run, self.round),
            facts={
                "method": run.method,
                "round": self.round,
                "rule": str(run.rule),
                "estimate": {"note": NO_CLAIM} | asdict(estimate),
                "simulated_labels": used.simulated and len(used) > 0,
                "versions": run.info["versions"],
            },
        )

    def _outcome(self) -> dict[str, str]:
        run, added = self.run, self._added
        if not run.rule.selects:
            return {"Method": "This method makes no selection: it treats all of the pool alike."}
        which = f"Round {self.round}" + ("" if run.finished else ", the best so far,")
        selects = f"{which} selects {len(run.select(self.round)):,} of {len(run.task.pool):,} pool images"
        outcome = {"Method": f"{selects} by {run.rule}.", "By the dataset's truth": by_truth(run.evaluate(self.round))}
        if len(added.images):
            outcome["Added later"] = f"The model accepts {added.accepted.sum():,} of {len(added.images):,} new photos."
        return {question: answer for question, answer in outcome.items() if answer}
