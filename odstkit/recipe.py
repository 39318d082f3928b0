"""A recipe: every setting of a run but its data, method and seed. docs/settings.md explains each field."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from odstkit.errors import OdstError
from odstkit.fields import build

SCRATCH_MODELS = ("small-cnn", "resnet9", "wrn-28-2", "wrn-28-10", "resnet50", "pyramidnet272")


@dataclass(frozen=True)
class Phase:
    """A stretch of one model's training. Its learning rate is `scale` times the recipe's, bent by `shape`."""

    epochs: float = 1
    scale: float = 1
    shape: Literal["constant", "cosine", "one-cycle", "short-cosine", "inverse"] = "one-cycle"
    strong: bool = True
    """False swaps the strong augmentation for the weak one."""


@dataclass(frozen=True)
class Training:
    """The settings that decide how one model is trained."""

    model: str = "small-cnn"
    finetune: bool = False
    image_size: int | None = None
    hidden: int = 0
    augment: Literal["photos", "unflipped", "digits", "none"] = "photos"
    noise: float = 1.0
    steps: int | None = 500
    schedule: tuple[Phase, ...] = (Phase(),)
    batch_size: int = 64
    optimizer: Literal["sgd", "adamw"] = "sgd"
    lr: float = 0.05
    momentum: float = 0.9
    nesterov: bool = True
    weight_decay: float = 5e-4
    decay_biases: bool = True
    ema: float = 0.0
    checks: int = 10
    keep_from: float = 0.0
    learn_validation: bool = False
    pool_weight: float = 1.0
    folds: int = 2
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    compile: bool | None = None


@dataclass(frozen=True)
class Recipe(Training):
    rounds: int = 3
    alpha: float = 0.98
    quota: float = 5.0
    teacher_weight: float = 0.5
    min_target_temperature: float = 0.0
    student_schedules: tuple[tuple[Phase, ...], ...] = ()
    warm_start: bool = False
    stop_early: bool = False
    ood_labels: int = 0
    ood_validation_size: int | None = None
    learn_outliers: bool | None = None
    purity: float | None = None
    selected_share: float = 0.5
    neighbours: int = 5
    review: int = 0
    options: dict[str, Any] = field(default_factory=dict)
    """The method's own settings."""

    def __post_init__(self) -> None:
        schedules = (self.schedule, *self.student_schedules)
        phases = all(phases and all(phase.epochs > 0 and phase.scale > 0 for phase in phases) for phases in schedules)
        counts = ("steps", "checks", "ood_validation_size")
        rules = {
            "image_size": (self.image_size is None or 8 <= self.image_size <= 1024, "from 8 to 1024"),
            **{name: (getattr(self, name) is None or getattr(self, name) >= 1, "at least 1") for name in counts},
            "schedule": (phases, "phases with epochs and scale above 0, as must student_schedules"),
            "batch_size": (self.batch_size >= 2, "at least 2"),
            "folds": (self.folds >= 2, "at least 2"),
            "purity": (self.purity is None or 0 < self.purity < 1, "between 0 and 1, such as 0.9, or none"),
            "alpha": (0 < self.alpha < 1, "between 0 and 1, such as 0.98"),
            **{name: (getattr(self, name) > 0, "above 0") for name in ("lr", "quota", "pool_weight")},
            **{name: (getattr(self, name) >= 0, "0 or more") for name in ("ood_labels", "neighbours", "review")},
            **{name: (getattr(self, name) >= 0, "0 or more") for name in ("noise", "weight_decay", "rounds")},
            **{name: (getattr(self, name) >= 0, "0 or more") for name in ("min_target_temperature", "hidden")},
            **{
                name: (0 <= getattr(self, name) < 1, "from 0 to under 1")
                for name in ("momentum", "ema", "selected_share")
            },
            **{name: (0 <= getattr(self, name) <= 1, "from 0 to 1") for name in ("keep_from", "teacher_weight")},
        }
        for name, (kept, rule) in rules.items():
            if not kept:
                raise OdstError(f"The setting {name!r} must be {rule}, not {getattr(self, name)!r}.")

    @property
    def kind(self) -> Literal["scratch", "frozen", "finetuned"]:
        return "scratch" if self.model in SCRATCH_MODELS else "finetuned" if self.finetune else "frozen"

    def phases(self, round: int) -> tuple[Phase, ...]:
        """The schedule of the base model, round 0, or of a student. The last student schedule serves all later ones."""
        return (self.schedule, *self.student_schedules)[min(round, len(self.student_schedules))]

    def planned_steps(self, round: int, labelled: int) -> int:
        """One model's steps, supposing that every class fills its quota."""
        epochs = sum(phase.epochs for phase in self.phases(round))
        return self.steps or max(1, int(epochs * labelled * (1 + self.quota * round) / self.batch_size + 0.5))

    def budget(self, labelled: int) -> int:
        """The optimiser steps of a whole ODST run, which is what every compared method gets."""
        models = 1 + self.folds * bool(self.purity)
        return models * sum(self.planned_steps(round, labelled) for round in range(self.rounds + 1))

    def training(self) -> dict[str, Any]:
        """What a base model depends on."""
        return {name: value for name, value in asdict(self).items() if name in Training.__dataclass_fields__}


OPTIMISATION: dict[str, dict[str, Any]] = {
    "scratch": {},
    "frozen": {"optimizer": "adamw", "lr": 0.003, "weight_decay": 0.01, "batch_size": 128, "checks": 1},
    "finetuned": {"optimizer": "adamw", "lr": 3e-5, "weight_decay": 0.05, "batch_size": 16},
}
"""How each kind of model trains unless told otherwise."""
CROSS_FITTING: dict[str, dict[str, Any]] = {
    "scratch": {"teacher_weight": 0.0},
    "frozen": {
        "teacher_weight": 0.0,
        "folds": 5,
        "steps": 300,
        "noise": 0.6,
        "selected_share": 0.25,
        "pool_weight": 4.0,
    },
    "finetuned": {"teacher_weight": 0.0},
}
"""What the purity rule changes in that."""


def flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A method's table, `fixmatch = {lr = 0.03}`, as the key `fixmatch.lr`."""
    found: dict[str, Any] = {}
    for name, value in settings.items():
        table = isinstance(value, Mapping) and "." not in name
        found |= {f"{name}.{key}": item for key, item in value.items()} if table else {name: value}
    return found


def shared(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are for every method."""
    return {name: value for name, value in flat(settings).items() if "." not in name}


def matches(method: str, pattern: str) -> bool:
    """A pattern is names with `|` between them, in which `*` stands for anything."""
    return any(fnmatchcase(method, each) for each in pattern.split("|"))


def addressed_to(method: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    keys = {name: name.rpartition(".") for name in flat(settings)}
    return {key: flat(settings)[name] for name, (pattern, _, key) in keys.items() if matches(method, pattern)}


def inherit(defaults: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` on top of `defaults`, whose optimiser and schedule are dropped if they suit another kind of model.

    A setting for every method also replaces what the defaults have for single ones.
    """
    defaults, settings = flat(defaults), flat(settings)
    replaced = set(shared(settings))
    if build(Recipe, shared(defaults | settings)).kind != build(Recipe, shared(defaults)).kind:
        kept = {"model", "augment", "precision", "learn_validation", *["image_size"] * ("model" not in settings)}
        replaced |= {each.name for each in fields(Training)} - kept | {"student_schedules"}
    merged = {name: value for name, value in defaults.items() if name.rpartition(".")[2] not in replaced}
    merged = {name: value for name, value in merged.items() if name not in settings} | settings
    if "model" in merged and merged["model"] not in SCRATCH_MODELS and Path(str(merged["model"])).expanduser().is_dir():
        merged["model"] = str(Path(merged["model"]).expanduser().absolute())  # So that its run opens from anywhere.
    return merged


def resolve(defaults: Mapping[str, Any], settings: Mapping[str, Any]) -> Recipe:
    """The recipe that every method starts from."""
    stated = shared(inherit(defaults, settings))
    plain = build(Recipe, stated)
    return build(Recipe, OPTIMISATION[plain.kind] | (CROSS_FITTING[plain.kind] if plain.purity else {}) | stated)
