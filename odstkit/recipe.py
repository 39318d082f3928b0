"""A recipe: every setting of a run but its data, method and seed. docs/settings.md explains each field."""

from collections.abc import Mapping
from dataclasses import asdict, field, fields, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic.dataclasses import dataclass

from odstkit.progress import say
from odstkit.validation import OneOrMore, Validated, build, must_be

SCRATCH_MODELS = ("small-cnn", "resnet9", "wrn-28-2", "wrn-28-10", "resnet50", "pyramidnet272")

Count = Annotated[int, must_be("0 or more", lambda value: value >= 0)]
AtLeastOne = Annotated[int, must_be("at least 1", lambda value: value >= 1)]
AtLeastTwo = Annotated[int, must_be("at least 2", lambda value: value >= 2)]
NotNegative = Annotated[float, must_be("0 or more", lambda value: value >= 0)]
Positive = Annotated[float, must_be("above 0", lambda value: value > 0)]
Share = Annotated[float, must_be("from 0 to 1", lambda value: 0 <= value <= 1)]
UnderOne = Annotated[float, must_be("from 0 to under 1", lambda value: 0 <= value < 1)]
Side = Annotated[int, must_be("from 8 to 1024", lambda value: 8 <= value <= 1024)]
Level = Annotated[float, must_be("between 0 and 1, such as 0.9", lambda value: 0 < value < 1)]
View = Literal["frame", "centre"]
"""What a network sees of a photo: the whole frame, squeezed into a square, or a square from its centre."""


@dataclass(frozen=True)
class Phase(Validated):
    """A stretch of one model's training. Its learning rate is `scale` times the recipe's, varied by `shape`."""

    noun = "schedule key"
    epochs: Positive = 1
    scale: Positive = 1
    shape: Literal["constant", "cosine", "one-cycle", "short-cosine", "inverse"] = "one-cycle"
    strong: bool = True
    """With False, the phase uses the weak augmentation in place of the strong one."""


Phases = Annotated[OneOrMore[Phase], must_be("at least one phase", bool)]


@dataclass(frozen=True)
class Training(Validated):
    """The settings that decide how one model is trained."""

    model: str = "small-cnn"
    finetune: bool = False
    image_size: Side | None = None
    field_of_view: View = "frame"
    second_look: str | None = None
    second_look_size: Side | None = None
    second_look_share: Annotated[float, must_be("above 0 and at most 1", lambda value: 0 < value <= 1)] = 0.12
    hidden: Count = 0
    augment: Literal["photos", "unflipped", "digits", "none"] = "photos"
    noise: NotNegative = 1.0
    steps: AtLeastOne | None = 500
    schedule: Phases = (Phase(),)
    batch_size: AtLeastTwo = 64
    optimizer: Literal["sgd", "adamw"] = "sgd"
    lr: Positive = 0.05
    momentum: UnderOne = 0.9
    nesterov: bool = True
    weight_decay: NotNegative = 5e-4
    decay_biases: bool = True
    ema: UnderOne = 0.0
    checks: AtLeastOne = 10
    keep_from: Share = 0.0
    learn_validation: bool = False
    pool_weight: Positive = 1.0
    folds: AtLeastTwo = 2
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    compile: bool | None = None


@dataclass(frozen=True)
class Recipe(Training):
    rounds: Count = 3
    alpha: Level = 0.98
    quota: Positive = 5.0
    teacher_weight: Share = 0.5
    min_target_temperature: NotNegative = 0.6
    student_schedules: tuple[Phases, ...] = ()
    warm_start: bool = False
    stop_early: bool = False
    report: Literal["best", "latest"] = "best"
    ood_labels: Count = 0
    ood_validation_size: AtLeastOne | None = None
    learn_outliers: bool | None = None
    purity: Level | None = None
    train_on: Literal["selection", "quota"] = "selection"
    selected_share: UnderOne = 0.5
    neighbours: Count = 5
    review: Count = 0
    options: dict[str, Any] = field(default_factory=dict)
    """The method's own settings."""
    target_temperature: Positive | None = None
    min_labelled_share: UnderOne = 0.0

    @property
    def simulates(self) -> bool:
        """Whether answers are taken from the pool's truth, in place of people's."""
        return bool(self.review or self.ood_labels)

    @property
    def kind(self) -> Literal["scratch", "frozen", "finetuned"]:
        return "scratch" if self.model in SCRATCH_MODELS else "finetuned" if self.finetune else "frozen"

    @property
    def models_a_round(self) -> int:
        """The round's own model and, under the purity rule, its fold models."""
        return 1 + self.folds if self.purity else 1

    @property
    def smooths(self) -> bool:
        """Whether cross-fitted scores take in each image's nearest pool images."""
        return self.kind == "frozen" and self.neighbours > 0

    @property
    def may_use_regions(self) -> bool:
        """Whether the run looks for small subjects, if its encoder gives regions."""
        return self.kind == "frozen" and self.field_of_view == "frame" and not self.second_look

    @property
    def last_look(self) -> "Recipe":
        """The recipe whose model is the encoder that the selection is made on: the second, with a second look."""
        return replace(self, model=self.second_look, image_size=self.second_look_size) if self.second_look else self

    def phases(self, round: int) -> tuple[Phase, ...]:
        """The schedule of the base model, round 0, or of a student. The last student schedule serves all later ones."""
        return (self.schedule, *self.student_schedules)[min(round, len(self.student_schedules))]

    def planned_steps(self, round: int, labelled: int) -> int:
        """One model's steps, supposing that every class fills its quota."""
        epochs = sum(phase.epochs for phase in self.phases(round))
        return self.steps or max(1, int(epochs * labelled * (1 + self.quota * round) / self.batch_size + 0.5))

    def budget(self, labelled: int) -> int:
        """The optimiser steps of a whole ODST run, which is what every compared method gets."""
        return self.models_a_round * sum(self.planned_steps(round, labelled) for round in range(self.rounds + 1))

    def training(self) -> dict[str, Any]:
        """The settings that a base model depends on."""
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
"""The defaults that the purity rule puts on top of OPTIMISATION."""
SECOND_LOOK: dict[str, Any] = {"noise": 1.2, "pool_weight": 2.0, "selected_share": 0.05}
"""The defaults that a second look puts on top of those.

Its heads learn from few pool images, so they overfit sooner, and many of those are relevant, so they weigh less as
background. With a larger selected share, the students' selections shrink.
"""


def without_int8(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the setting `int8`, which is in the runs, searches and manifests of release 0.2. Says so if it was on."""
    names = [name for name in settings if name.rpartition(".")[2] == "int8"]
    if any(settings[name] for name in names):
        _say_int8_is_ignored()
    return {name: value for name, value in settings.items() if name not in names}


@cache
def _say_int8_is_ignored() -> None:
    say("The setting int8 has been removed, so images are embedded without it. Saved results and answers are kept.")


def flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings with each method's table, such as `fixmatch = {lr = 0.03}`, spelt out as `fixmatch.lr`."""
    found: dict[str, Any] = {}
    for name, value in settings.items():
        table = isinstance(value, Mapping) and "." not in name
        found |= {f"{name}.{key}": item for key, item in value.items()} if table else {name: value}
    return without_int8(found)


def shared(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are for every method."""
    return {name: value for name, value in flat(settings).items() if "." not in name}


def matches(method: str, pattern: str) -> bool:
    """Whether a method's name fits a pattern: names with `|` between them, in which `*` stands for anything."""
    return any(fnmatchcase(method, each) for each in pattern.split("|"))


def addressed_to(method: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are addressed to this method, without their address."""
    keys = {name: name.rpartition(".") for name in flat(settings)}
    return {key: flat(settings)[name] for name, (pattern, _, key) in keys.items() if matches(method, pattern)}


def inherit(defaults: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` on top of `defaults`, whose optimiser and schedule are dropped if they suit another kind of model.

    A setting for every method also replaces what the defaults have for single ones.
    """
    defaults, settings = with_model_names(flat(defaults)), with_model_names(flat(settings))
    replaced = set(shared(settings))
    if build(Recipe, shared(defaults | settings)).kind != build(Recipe, shared(defaults)).kind:
        kept = {"model", "field_of_view", "augment", "precision", "learn_validation"}
        if "model" not in settings:
            kept.add("image_size")
        replaced |= {each.name for each in fields(Training)} - kept | {"student_schedules"}
    merged = {name: value for name, value in defaults.items() if name.rpartition(".")[2] not in replaced}
    return {name: value for name, value in merged.items() if name not in settings} | settings


def with_model_names(settings: dict[str, Any]) -> dict[str, Any]:
    """Replace an `odstkit.Encoder` by its name, size and view, and make a model's path absolute, in place."""
    for key, model in list(settings.items()):
        if key.endswith(("model", "second_look")):
            size = key + "_size" if key.endswith("second_look") else key.removesuffix("model") + "image_size"
            if getattr(model, "image_size", None) and not settings.get(size):
                settings[size] = model.image_size
            if key == "model" and getattr(model, "field_of_view", None) == "centre":
                settings.setdefault("field_of_view", "centre")
            name = settings[key] = getattr(model, "model_name", model)
            may_be_path = isinstance(name, str | Path) and name not in (*SCRATCH_MODELS, "none", "")
            if may_be_path and Path(name).expanduser().exists():
                settings[key] = str(Path(name).expanduser().absolute())
    return settings


def resolve(defaults: Mapping[str, Any], settings: Mapping[str, Any]) -> Recipe:
    """The recipe that every method starts from."""
    stated = shared(inherit(defaults, settings))
    plain = build(Recipe, stated)
    usual = OPTIMISATION[plain.kind] | (CROSS_FITTING[plain.kind] if plain.purity else {})
    return build(Recipe, usual | (SECOND_LOOK if plain.second_look else {}) | stated)


def short_model(model: str) -> str:
    """A model's name for other people to read: a local one goes by the name of its folder or file."""
    return Path(model).name if Path(model).is_absolute() else model
