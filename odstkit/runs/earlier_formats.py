"""What run folders of formats 1 and 2 lack. Their rounds keep the reported round and the acceptance that they had."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from odstkit.methods.procedure import Procedure
from odstkit.methods.rules import latest_as_accurate
from odstkit.recipe import without_int8
from odstkit.selftrain.models import ModelSpec
from odstkit.stages import Acceptance, Scores, Selection, cut_for_counts
from odstkit.storage.files import map_array


def upgraded(info: dict[str, Any]) -> dict[str, Any]:
    """The contents of a run.json, without the recipe's `int8`. If that was on, `from_int8` records it."""
    recipe = info.get("recipe", {})
    marker = {"from_int8": True} if recipe.get("int8") else {}
    return info | marker | {"recipe": without_int8(recipe)}


def model_spec(spec: ModelSpec, procedure: Procedure, format: int) -> ModelSpec:
    """Their fold models have a background output only if the method has one."""
    if format < 3 and spec.fold and procedure.recipe.purity and not procedure.with_background:
        return spec._replace(method=procedure.student if spec.round and procedure.student else procedure.base)
    return spec


def with_improves(rows: list[dict[str, Any]], validation_images: int) -> list[dict[str, Any]]:
    """Their rounds under the purity rule were not compared. The last usable one that is as accurate was reported."""
    earlier, usable, largest = [row for row in rows if "improves" not in row], [], 0
    for row in earlier:
        if not row.get("too_weak") and row["selected"] >= largest / 10:
            usable.append(row)
        if row.get("purity_low") is not None:
            largest = max(largest, row["selected"])
    reported = latest_as_accurate(usable or earlier, validation_images) if earlier else None
    return [{"improves": row["round"] == reported} | row for row in rows]


def acceptance(folder: Path, selection: Selection, own: Callable[[], Scores]) -> Acceptance:
    """The round's own model accepts, from a saved cut or from one that as many pool images pass as were selected."""
    if (path := folder / "accepts-from.npy").exists():
        return Acceptance(np.array(map_array(path)))
    return Acceptance(cut_for_counts(own(), selection.counts))
