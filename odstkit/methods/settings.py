"""One method's recipe, from the settings for every method and those addressed to it, and whether it suits a task."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from odstkit.compute.distributed import launched
from odstkit.data import Task
from odstkit.errors import OdstError, check_known, unknown
from odstkit.methods import METHODS, find_method, user_methods
from odstkit.models.encoders import precomputed
from odstkit.recipe import SCRATCH_MODELS, Recipe, addressed_to, inherit, matches, resolve, shared
from odstkit.validation import build, convert

RECIPE_FIELDS = [field.name for field in fields(Recipe) if field.name != "options"]
TASK_WIDE = ("model", "image_size", "field_of_view", "finetune")
MAY_BE_ZERO = (
    *("weight", "entropy_weight", "consistency_weight", "threshold", "open_threshold", "negative_threshold"),
    *("ramp_share", "start_share", "warmup_share", "labelled_share", "warmup_passes", "test_distance"),
)


def short(name: str) -> str:
    """A method's name without its module. Settings address a user's method by this name."""
    return name.rpartition(":")[2]


def recipe_for(name: str, defaults: Mapping[str, Any], settings: Mapping[str, Any], labelled: int) -> Recipe:
    """A method's recipe. One that trains once gets a whole ODST run's steps, unless `<method>.steps` is set."""
    procedure, stated = find_method(name), inherit(defaults, settings)
    _check_addresses(stated)
    # A user's variant of a built-in method starts from that method's settings, so that the two compare fairly.
    parent = next((each for base in procedure.__mro__ for each in METHODS if METHODS[each] is base), short(name))
    mine = addressed_to(parent, stated) | addressed_to(short(name), stated)
    declared = procedure.settings()
    check_known(f"setting of {name}:", mine, [*declared, *RECIPE_FIELDS])
    for key in mine:
        if key in TASK_WIDE:
            raise OdstError(f"All methods of a task share its {key}. Give {key}=... without a method's name.")
    options = {
        key: convert(mine.pop(key), hint, key) if key in mine else default for key, (hint, default) in declared.items()
    }
    if name in METHODS:
        _check_ranges(name, options)
    recipe = resolve(shared(stated) | mine, {})
    if not procedure.outline().self_training:
        frozen = procedure.base.on_features if recipe.kind == "frozen" else {}
        single = {"rounds": 0, "purity": None, "review": 0, "ood_labels": 0, "student_schedules": ()}
        steps = {} if "steps" in mine else {"steps": resolve(stated, {}).budget(labelled)}
        recipe = resolve({**frozen, **shared(stated), **mine, **single, **steps}, {})
    recipe = build(Recipe, asdict(recipe) | {"options": options})
    procedure.base.check(recipe)
    return recipe


def _check_addresses(settings: Mapping[str, Any]) -> None:
    """Refuse a setting that is addressed to an unknown method."""
    known = [*METHODS, *map(short, user_methods.GIVEN)]
    for key in settings.keys() - shared(settings).keys():
        for pattern in key.rpartition(".")[0].split("|"):
            if not any(matches(each, pattern) for each in known):
                raise unknown(f"method in the setting {key!r}:", pattern, known)


def _check_ranges(name: str, options: Mapping[str, Any]) -> None:
    for key, value in options.items():
        if type(value) in (int, float) and not (value > 0 or (value == 0 and key in MAY_BE_ZERO)):
            raise OdstError(f"The setting {name}.{key} must be {'0 or more' if key in MAY_BE_ZERO else 'above 0'}.")
        if key.endswith("_share") and value > (0.99 if key in ("warmup_share", "labelled_share") else 1):
            raise OdstError(f"The setting {name}.{key} is a share, so it cannot be {value}.")


def check_compatible(task: Task, name: str, recipe: Recipe) -> None:
    """Refuse a method or a recipe that cannot work on this task."""
    procedure = find_method(name)
    if len(task.classes) == 1 and not (recipe.purity and (procedure.with_background or procedure.base.background)):
        who = name if recipe.purity or not procedure.outline().self_training else "The paper's rule"
        raise OdstError(
            f"{who} needs at least two classes, and this task has only {task.classes[0]!r}. To find more like these, "
            "use the method odst with --set purity=0.9."
        )
    _check_second_look(name, recipe)
    if recipe.learn_validation and procedure.student:
        raise OdstError(f"{name} sets its thresholds on held-out images. Use --set learn_validation=false.")
    outliers = len(task.ood_validation or ())
    if procedure.ood_threshold and 0 < outliers < (recipe.ood_validation_size or 0):
        raise OdstError(f"ood_validation_size is above the {outliers:,} images of that set. Lower it.")
    if launched().world_size > 1 and recipe.kind != "frozen" and not procedure.base.distributable:
        reason = "it works on whole batches, in stages, or with a state for each image"
        raise OdstError(f"{name} cannot be distributed here: {reason}. Run it without torchrun.")
    if recipe.simulates and task.truth is None:
        raise OdstError(
            "review and ood_labels simulate a person from the pool's true labels, which this task lacks. "
            "Leave them at 0, and label with the widgets."
        )


def _check_second_look(name: str, recipe: Recipe) -> None:
    if not recipe.second_look:
        if recipe.second_look_size:
            raise OdstError("second_look_size is the image size of a second encoder. Name that in second_look.")
    elif recipe.kind != "frozen" or recipe.second_look in SCRATCH_MODELS:
        raise OdstError("A second look needs two frozen pretrained encoders: one as model, and one as second_look.")
    elif any(each.lower().endswith(precomputed.ENDINGS) for each in (recipe.model, recipe.second_look)):
        raise OdstError("A second look needs two encoders, and a file of embeddings is none. Leave second_look out.")
    elif not find_method(name).outline().self_training:
        raise OdstError(f"{name} reads the whole pool, so it cannot take a second look. Set odst.second_look instead.")


def method_title(method: str) -> str:
    """A method's name for a heading: a user's class as they wrote it, and a built-in one in capitals."""
    return short(method) if ":" in method else method.upper()
