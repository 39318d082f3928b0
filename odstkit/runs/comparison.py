"""The runs of a comparison: each method, with each combination of swept settings, under each seed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from odstkit.data import Task
from odstkit.errors import OdstError
from odstkit.methods import MethodLike, name_of
from odstkit.methods.settings import RECIPE_FIELDS, TASK_WIDE, short
from odstkit.methods.user_methods import GIVEN
from odstkit.recipe import addressed_to
from odstkit.runs import setup, siblings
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


def open_runs(
    task: Task | str | Path | None,
    variants: Sequence[Variant],
    seeds: Sequence[int],
    out: str | Path | None,
    labels: str | Path | None,
    options: Mapping[str, Any],
) -> tuple[Path, dict[str, list[Run]]]:
    """Open every variant's run for every seed, so that a mistake shows before hours of training.

    Returns their parent folder, and the runs by variant. They use people's answers only if `labels` names a store.
    """
    if not variants or not seeds:
        raise OdstError("A comparison needs at least one method and one seed.")
    runs: dict[str, list[Run]] = {str(variant): [] for variant in variants}
    for seed in seeds:
        tasks: dict[str, Task] = {}
        for variant in variants:
            if isinstance(task, Task):
                loaded, settings = task, {**options, **variant.settings}
            else:
                of_task = {key: value for key, value in variant.settings.items() if _changes_the_task(key)}
                if repr(of_task) not in tasks:
                    tasks[repr(of_task)] = load_task(task, seed=seed, **{**options, **of_task})
                loaded = tasks[repr(of_task)]
                settings = {key: value for key, value in variant.settings.items() if key not in of_task}
            name = str(variant).replace(" ", "-")
            folder = Path(out, setup.folder_name(name, seed)) if out else None
            run = Run(
                loaded,
                GIVEN.get(variant.method, variant.method),  # By name, a notebook's class would be looked up again.
                seed=seed,
                out=folder,
                labels=labels,
                variant=name,
                answers=bool(labels),
                **settings,
            )
            if not labels and answers_used(run):
                raise OdstError(
                    f"{run.path} has learnt from people's answers. Choose another --out, or name their store as "
                    "--labels."
                )
            runs[str(variant)].append(run)
    return run.path.parent, runs


def name_for(runs: Mapping[str, Sequence[Run]]) -> str:
    """The stem of the comparison's files. It differs for each set of runs."""
    methods = dict.fromkeys(short(seeds[0].method) for seeds in runs.values())
    folders = [(run.path.name, run.rounds) for seeds in runs.values() for run in seeds]
    return f"compare-{file_name('-'.join(methods))[:60]}-{digest(folders)[:6]}"


def _changes_the_task(key: str) -> bool:
    return key in TASK_WIDE or not ("." in key or key in RECIPE_FIELDS)
