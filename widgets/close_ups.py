"""The kernel's side of a grid's close-ups: it cuts those that the browser asks for, and keeps the latest."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from odstkit.data import Images
from odstkit.data.close_ups import Window, close_ups
from odstkit.errors import OdstError

MOST_KEPT = 500


class CloseUps:
    def __init__(self) -> None:
        self._kept: dict[tuple[int, Window], bytes | None] = {}
        """The pictures by content hash and window, oldest first."""

    def urls(self, images: Images, crops: Sequence[Mapping[str, Any]]) -> dict[str, str]:
        """A data URL by each crop's name. It is empty if the original is gone, or its row is another image's by now."""
        found = dict.fromkeys((crop["name"] for crop in crops), "")
        crops = [crop for crop in crops if int(crop["key"]) < len(images)]
        crops = [crop for crop in crops if images.ids_at(np.array([int(crop["key"])])) == [crop["id"]]]
        rows = np.array([int(crop["key"]) for crop in crops], np.int64)
        keys = list(zip(images.hashes_at(rows).tolist(), (tuple(crop["window"]) for crop in crops), strict=True))
        new = [place for place, key in enumerate(keys) if not self._kept.get(key)]
        with suppress(OdstError, OSError):  # Opening the image shows the error.
            pictures = close_ups(images, rows[new], [keys[place][1] for place in new])
            self._kept |= zip((keys[place] for place in new), pictures, strict=True)
        for crop, key in zip(crops, keys, strict=True):
            picture = self._kept.get(key)
            if picture:
                found[crop["name"]] = f"data:image/jpeg;base64,{b64encode(picture).decode()}"
        self._kept = dict(list(self._kept.items())[-MOST_KEPT:])
        return found
