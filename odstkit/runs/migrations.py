"""What older run folders lack, and what stands in for it. Their rounds keep the results that they had."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from odstkit.methods import user_methods
from odstkit.methods.procedure import Procedure
from odstkit.methods.rules import latest_as_accurate
from odstkit.models.encoders import CORRECTED
from odstkit.recipe import without_int8
from odstkit.selftrain.models import ModelSpec
from odstkit.stages import Acceptance, Scores, Selection, cut_for_counts
from odstkit.storage.files import digest, map_array

# run.json


def upgraded(info: dict[str, Any]) -> dict[str, Any]:
    """The contents of a run.json, without the recipe's `int8`. If that was on, `from_int8` records it.

    A run from before the setting `field_of_view` saw the centre of each photo, and `before_views` records that.
    """
    recipe = info.get("recipe", {})
    marker = {"from_int8": True} if recipe.get("int8") else {}
    marker |= {} if "field_of_view" in recipe else {"before_views": True}
    return info | marker | {"recipe": {"field_of_view": "centre"} | without_int8(recipe)}


def comparable_recipe(recipe: dict[str, Any], saved: dict[str, Any]) -> dict[str, Any]:
    """`recipe` without the setting `report` if the `saved` run predates it. That run keeps its reported round."""
    return {name: value for name, value in recipe.items() if name != "report" or name in saved["recipe"]}


def backbone_version(version: str, saved: str | None) -> str:
    """An encoder's `version`, or the `saved` one if the run began before its preprocessing was corrected."""
    return saved if saved == version.removesuffix(CORRECTED) else version


def answers_from(saved: dict[str, Any], finished_rounds: int) -> int:
    """The round at which the run was last continued. Where that is not recorded, it is the last finished one."""
    return saved.get("answers_from", max(0, finished_rounds - 1))


def digest_with_comments(method: user_methods.UserClass) -> str:
    """The digest of a user's method as releases 0.1 and 0.2 record it, which includes its comments."""
    return digest(user_methods.source_parts(method))


# A round's files


def lacks_intervals(estimate: dict[str, Any]) -> bool:
    """Whether an estimate.json is of format 1, which has no intervals and no check for a weak model."""
    return "classes" not in estimate


def without_claims(estimate: dict[str, Any]) -> dict[str, Any]:
    """An estimate.json without the warnings by which 0.1 and 0.2 qualify their figures, and the count in another."""
    qualifying = re.compile(r"estimate rests on|may be far (below|off)|[Tt]rust neither")
    kept = (text for text in estimate["warnings"] if not qualifying.search(text))
    return estimate | {"warnings": [re.sub(r": it holds about \S+ relevant images in all", "", text) for text in kept]}


def lacks_improves(row: dict[str, Any]) -> bool:
    """Whether a purity round's metrics.json is of format 1 or 2, which did not compare it with earlier rounds."""
    return "improves" not in row


def model_spec(spec: ModelSpec, procedure: Procedure, format: int) -> ModelSpec:
    """How a model trains in this format. Before 3, a fold model has a background output only if the method has."""
    if format < 3 and spec.fold and procedure.recipe.purity and not procedure.with_background:
        return spec._replace(method=procedure.student if spec.round and procedure.student else procedure.base)
    return spec


def with_improves(rows: list[dict[str, Any]], validation_images: int) -> list[dict[str, Any]]:
    """Fill in `improves`, for the round that formats 1 and 2 reported: the last usable one that is as accurate."""
    earlier = [row for row in rows if lacks_improves(row)]
    usable, largest = [], 0
    for row in earlier:
        if not row.get("too_weak") and row["selected"] >= largest / 10:
            usable.append(row)
        if row.get("purity_low") is not None:
            largest = max(largest, row["selected"])
    reported = latest_as_accurate(usable or earlier, validation_images) if earlier else None
    return [{"improves": row["round"] == reported} | row for row in rows]


def acceptance(folder: Path, selection: Selection, model_scores: Callable[[], Scores]) -> Acceptance:
    """What a purity round of format 1 or 2 accepts, by its main model and not by its fold models.

    The cut is the saved one, or else the score that as many pool images reach as were selected.
    """
    path = folder / "accepts-from.npy"
    return Acceptance(np.array(map_array(path)) if path.exists() else cut_for_counts(model_scores(), selection.counts))
