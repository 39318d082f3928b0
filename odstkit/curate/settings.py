"""A search's settings, and the encoder that they name."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic.dataclasses import dataclass

from odstkit.data.events import EVENT_GAP, MAX_SECONDS
from odstkit.data.user_task import DEFAULTS
from odstkit.errors import OdstError
from odstkit.recipe import SCRATCH_MODELS, Level, Side, View, short_model, with_model_names, without_int8
from odstkit.validation import Validated, build


@dataclass(frozen=True)
class Settings(Validated):
    model: str = str(DEFAULTS["model"])
    image_size: Side | None = None
    field_of_view: View = "frame"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    text_model: str = "google/siglip2-base-patch16-224"
    """The model that reads words, unless `model` can."""
    purity: Level = 0.9
    """The purity that is aimed at for the images that are selected unseen."""
    event_gap: Annotated[float, Field(ge=0, le=MAX_SECONDS)] = EVENT_GAP
    """The most seconds between neighbouring photos of a burst. With 0, every photo and frame stands alone."""

    def changed(self, changes: Mapping[str, Any]) -> "Settings":
        """These settings with `changes` applied. Another model starts from its own image size."""
        changes = with_model_names(without_int8(changes))
        other_model = changes.get("model", self.model) != self.model
        found = build(Settings, asdict(self) | ({"image_size": None} if other_model else {}) | changes)
        if found.model in SCRATCH_MODELS:
            raise OdstError(f"{found.model} has no pretrained weights to search with. Try facebook/dinov2-small.")
        return found

    def without_paths(self) -> "Settings":
        """These settings for other people to read, with a local model named by its folder alone."""
        return replace(self, model=short_model(self.model), text_model=short_model(self.text_model))
