"""One method's recipe, from the settings for every method and those addressed to it."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from odstkit.errors import OdstError, unknown
from odstkit.fields import build, convert
from odstkit.methods import METHODS, find_method, own
from odstkit.recipe import Recipe, addressed_to, inherit, matches, resolve, shared

RECIPE_FIELDS = [field.name for field in fields(Recipe) if field.name != "options"]
TASK_WIDE = ("model", "image_size", "finetune")
MAY_BE_ZERO = ("weight", "ramp_share", "start_share", "warmup_share", "warmup_passes", "test_distance", "threshold")


def short(name: str) -> str:
    """Settings address a user's method by its class's name."""
    return name.rpartition(":")[2]


def recipe_for(name: str, defaults: Mapping[str, Any], settings: Mapping[str, Any], labelled: int) -> Recipe:
    """A method that trains once gets the steps of a whole ODST run, unless `<method>.steps` says otherwise."""
    procedure, stated = find_method(name), inherit(defaults, settings)
    known = [*METHODS, *map(short, own.GIVEN)]
    for key in stated.keys() - shared(stated).keys():
        for pattern in key.rpartition(".")[0].split("|"):
            if not any(matches(each, pattern) for each in known):
                raise unknown(f"method in the setting {key!r}:", pattern, known)
    mine, hints = addressed_to(short(name), stated), procedure.base.settings()
    for key in mine.keys() - {*hints, *RECIPE_FIELDS}:
        raise unknown(f"setting of {name}:", key, [*hints, *RECIPE_FIELDS])
    for key in mine.keys() & TASK_WIDE:
        raise OdstError(f"All methods of a task share its {key}. Give {key}=... without a method's name.")
    options = {
        key: convert(mine.pop(key), hints[key], key) if key in mine else getattr(procedure.base, key) for key in hints
    }
    for key, value in options.items() if name in METHODS else ():
        if type(value) in (int, float) and not (value > 0 or (value == 0 and key in MAY_BE_ZERO)):
            raise OdstError(f"The setting {name}.{key} must be {'0 or more' if key in MAY_BE_ZERO else 'above 0'}.")
        if key.endswith("_share") and value > 1 - 0.01 * (key == "warmup_share"):
            raise OdstError(f"The setting {name}.{key} is a share of the steps, so it cannot be {value}.")
    recipe = resolve(shared(stated) | mine, {})
    if not procedure.self_training:
        frozen = procedure.base.on_features if recipe.kind == "frozen" else {}
        single = {"rounds": 0, "purity": None, "review": 0, "ood_labels": 0, "student_schedules": ()}
        steps = {} if "steps" in mine else {"steps": resolve(stated, {}).budget(labelled)}
        recipe = resolve({**frozen, **shared(stated), **mine, **single, **steps}, {})
    recipe = build(Recipe, asdict(recipe) | {"options": options})
    procedure.base.check(recipe)
    return recipe
