"""Load a task at the size that its model wants."""

import glob
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from odstkit.data import Framing, Task
from odstkit.data.containers import skipped_note
from odstkit.data.copies import Rule
from odstkit.data.corruptions import GENERATED, source_of
from odstkit.data.corruptions import check as check_corruptions
from odstkit.data.manifest import data_root, parse, read_manifest
from odstkit.data.readers.columns import split_source
from odstkit.data.sources import check_present
from odstkit.data.splits import draw_task
from odstkit.data.user_task import DEFAULTS, user_task
from odstkit.errors import OdstError, check_known
from odstkit.methods.settings import RECIPE_FIELDS
from odstkit.models.encoders import find_backbone, precomputed
from odstkit.progress import say
from odstkit.recipe import inherit, resolve, shared


def load_task(
    manifest: str | Path | None = None,
    *,
    labelled: Any = None,
    pool: Any = None,
    validation: Any = None,
    test: Any = None,
    ood_validation: Any = None,
    ood_test: Any = None,
    name: str | None = None,
    data: str | Path | None = None,
    seed: int = 0,
    copies: Rule | None = None,
    corruptions: Literal["generated", "none"] | None = None,
    **settings: Any,
) -> Task:
    """The task of a manifest (`digits` if none is named), or of your own `labelled` and `pool` images.

    Each source is anything that `read_images` takes. `data` is the folder in which a manifest looks for its files.
    `seed` matters only to a manifest that draws a split for each seed. `settings` are the manifest's own, or become
    the task's default recipe. `copies` says which of your own images count as copies of one photo.
    `corruptions="generated"` also measures accuracy on corrupted copies of the test images, whatever a manifest says.
    """
    check_known("value of corruptions", [str(corruptions or "none")], [GENERATED, "none"])
    sources = {"labelled": labelled, "pool": pool, "validation": validation, "test": test}
    sources |= {"ood_validation": ood_validation, "ood_test": ood_test}
    if any(source is not None for source in sources.values()):
        if manifest is not None:
            raise OdstError("Give either a manifest or your own sources (--labelled, --pool and so on), not both.")
        if labelled is None or pool is None:
            raise OdstError("A task of your own needs both labelled images (--labelled) and a pool (--pool).")
        check_paths(*sources.values())
        task = user_task(sources, framing_for(inherit(DEFAULTS, settings), None), copies or "near")
        defaults = inherit(task.defaults, settings)
    elif copies:
        raise OdstError("The setting 'copies' is for your own sources. A manifest leaves out only exact copies.")
    else:
        table = read_manifest(manifest or "digits")
        stated = parse(table)
        check_known("setting", shared(settings), [*RECIPE_FIELDS, *stated.settings])
        table["settings"] = {key: settings.pop(key, value) for key, value in stated.settings.items()}
        if table["settings"] != stated.settings:
            table.pop("published", None)  # The published figures hold only for the manifest's own settings.
        stated = parse(table)
        defaults = inherit(stated.recipe, settings)
        if seed < 0:
            raise OdstError(f"The seed must be 0 or more, not {seed}.")
        check_present(stated, data_root(data))  # Missing data is reported before any model is downloaded.
        task = draw_task(table, data_root(data), framing_for(defaults, stated.size), seed)
    task = replace(task, defaults=defaults, name=name or task.name, corruptions=corruptions)
    check_corruptions(task)
    if source_of(task) == GENERATED and str(defaults.get("model")).lower().endswith(precomputed.ENDINGS):
        raise OdstError(
            "A file of embeddings cannot embed corrupted images. Give an encoder, or --set corruptions=none."
        )
    for note in task.notes:
        say(note)
    if task.skipped:
        say(f"{skipped_note(task.skipped)} A run lists them all in skipped.csv.")
    return task


def check_paths(*sources: Any) -> None:
    """Refuse a missing path at once, since reading the sources may first need a long download of the model."""
    for path in (split_source(source)[0] for source in sources if isinstance(source, str | PathLike)):
        if not path.exists() and not any(glob.iglob(str(path))):  # noqa: PTH207 (the pattern may be absolute)
            raise OdstError(f"{path} does not exist. Check the path.")


def framing_for(settings: Mapping[str, Any], fixed_size: int | None) -> Framing:
    """How images are made square by the view: at a manifest's `fixed_size`, or else as the model wants them."""
    recipe = resolve(settings, {})
    backbone = None if recipe.kind == "scratch" else find_backbone(recipe.model).viewing(recipe.field_of_view)
    whole = recipe.field_of_view == "frame"
    if fixed_size is not None:
        if not 8 <= fixed_size <= 1024:
            raise OdstError(f"A manifest's size must be from 8 to 1024, not {fixed_size}.")
        return Framing(fixed_size, squash=whole)
    if backbone is None:
        return Framing(recipe.image_size or 32, squash=whole)
    return backbone.framing(recipe.image_size, keep_pixels=recipe.kind != "frozen", frozen=recipe.kind == "frozen")
