"""The runs of a comparison: each method, with each combination of swept settings, under each seed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from odstkit.data import Task
from odstkit.errors import OdstError
from odstkit.methods import MethodLike, name_of
from odstkit.methods.settings import RECIPE_FIELDS, TASK_WIDE, recipe_for, short
from odstkit.methods.user_methods import GIVEN
from odstkit.recipe import addressed_to
from odstkit.runs import setup, siblings
from odstkit.runs.folder import RunFolder
from odstkit.runs.loading import load_task
from odstkit.runs.run import Run
from odstkit.storage.files import digest, file_name


@dataclass(frozen=True, eq=False)
class Variant:
    """A method with one value of each swept setting: one row of the comparison's table."""

    method: str
    settings: dict[str, Any]

    def __str__(self) -> str:
        values = (f"{value:g}" if isinstance(value, float) else str(value).lower() for value in self.settings.values())
        return " ".join([self.method, *map("{}={}".format, self.settings, values)])


def answers_used(run: Run) -> int:
    """The number of images whose answers the run has used, in any of its rounds."""
    rounds = [siblings.answers_used(run.folder, round, run.classes) for round in range(run.rounds + 1)]
    return len({row for snapshots in rounds for each in snapshots for row in each.verdicts})


def variants(methods: Sequence[MethodLike], sweep: Mapping[str, Sequence[Any]]) -> list[Variant]:
    """Each method with each combination of the swept values. A key such as "odst.lr" varies that method alone."""
    for key, values in sweep.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise OdstError(f"The sweep of {key!r} needs a list of values, such as [0, 0.5, 1].")
    names = list(map(name_of, methods))
    classes = [each for each in dict.fromkeys(methods) if isinstance(each, type)]
    for name, count in Counter(f"{each.__module__}:{each.__name__}" for each in classes).items():
        if count > 1:
            raise OdstError(f"{count} of these methods are called {short(name)}. Give each class a name of its own.")
    found = {}
    for name in names:
        keys = [key for key in sweep if "." not in key or addressed_to(short(name), {key: None})]
        for values in product(*(sweep[key] for key in keys)):
            variant = Variant(name, dict(zip(keys, values, strict=True)))
            found[str(variant)] = variant
    unused = sweep.keys() - {key for variant in found.values() for key in variant.settings}
    if found and unused:
        raise OdstError(f"The swept setting {min(unused)!r} is for none of these methods. Check its name.")
    return list(found.values())


@dataclass(frozen=True)
class Job:
    """One run of a comparison, which a process of its own can train."""

    number: int
    variant: Variant
    seed: int

    def __str__(self) -> str:
        return f"{str(self.variant).removeprefix('__main__:')}, seed {self.seed}"

    @property
    def name(self) -> str:
        """What the run's folder is named for."""
        return str(self.variant).replace(" ", "-")


@dataclass
class Comparison:
    """Every variant with every seed. The runs use people's answers only if `labels` names a store."""

    task: Task | str | Path | None
    variants: Sequence[Variant]
    seeds: Sequence[int]
    out: str | Path | None = None
    labels: str | Path | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    _tasks: dict[str, Task] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if not self.variants or not self.seeds:
            raise OdstError("A comparison needs at least one method and one seed.")

    @cached_property
    def jobs(self) -> list[Job]:
        """The jobs, seed by seed, so that adding seeds changes no job's number."""
        pairs = product(dict.fromkeys(self.seeds), self.variants)
        return [Job(number, variant, seed) for number, (seed, variant) in enumerate(pairs)]

    def job(self, number: int) -> Job:
        if not isinstance(number, int) or not 0 <= number < len(self.jobs):
            raise OdstError(f"This comparison has the jobs 0 to {len(self.jobs) - 1}, and no job {number!r}.")
        return self.jobs[number]

    def open(self, job: Job) -> Run:
        """The job's run, in a new folder if it has none yet. No other job's task is loaded."""
        task, settings = self._task_and_settings(job)
        run = Run(
            task,
            GIVEN.get(job.variant.method, job.variant.method),  # By name, a notebook's class would be looked up again.
            seed=job.seed,
            out=self._given_folder(job),
            labels=self.labels,
            variant=job.name,
            answers=bool(self.labels),
            **settings,
        )
        if not self.labels and answers_used(run):
            raise OdstError(
                f"{run.path} has learnt from people's answers. Choose another --out, or name their store as --labels."
            )
        return run

    def check_finished(self) -> None:
        """Raise an error that names the unfinished jobs, if there are any. No run is begun or extended."""
        unfinished = [job for job in self.jobs if not self._is_finished(job)]
        if unfinished:
            numbers = ",".join(str(job.number) for job in unfinished)
            raise OdstError(
                f"These of the {len(self.jobs)} jobs are unfinished: {numbers} ({'; '.join(map(str, unfinished))}). "
                "Wait for them, or start them again. A run counts only if its data, settings and code are the same."
            )

    def _is_finished(self, job: Job) -> bool:
        task, settings = self._task_and_settings(job)
        recipe = recipe_for(job.variant.method, task.defaults, settings, len(task.labelled))
        request = setup.Request(task, job.variant.method, recipe, job.seed)
        usual = setup.default_folder(task, job.name, job.seed)
        path = self._given_folder(job) or siblings.saved_path(usual, request, self.labels, bool(self.labels))
        folder = RunFolder(path) if path else None
        if not folder or not folder.started or folder.busy or folder.info()["recipe"]["rounds"] < recipe.rounds:
            return False
        return not self.open(job).pending

    def _given_folder(self, job: Job) -> Path | None:
        return Path(self.out, setup.folder_name(job.name, job.seed)) if self.out else None

    def _task_and_settings(self, job: Job) -> tuple[Task, dict[str, Any]]:
        """The job's task, which is loaded once for all jobs that share it, and the settings that are not the task's."""
        if isinstance(self.task, Task):
            return self.task, {**self.options, **job.variant.settings}
        of_task = {key: value for key, value in job.variant.settings.items() if _changes_the_task(key)}
        known_as = repr((job.seed, of_task))
        if known_as not in self._tasks:
            self._tasks[known_as] = load_task(self.task, seed=job.seed, **{**self.options, **of_task})
        return self._tasks[known_as], {key: value for key, value in job.variant.settings.items() if key not in of_task}


def name_for(runs: Mapping[str, Sequence[Run]]) -> str:
    """The stem of the comparison's files. It differs for each set of runs."""
    methods = dict.fromkeys(short(seeds[0].method) for seeds in runs.values())
    folders = [(run.path.name, run.rounds) for seeds in runs.values() for run in seeds]
    return f"compare-{file_name('-'.join(methods))[:60]}-{digest(folders)[:6]}"


def _changes_the_task(key: str) -> bool:
    return key in TASK_WIDE or not ("." in key or key in RECIPE_FIELDS)
