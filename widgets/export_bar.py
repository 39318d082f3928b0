"""The export's button, its folder, and the files for other programs that it may hold."""

from contextlib import suppress
from pathlib import Path

import ipywidgets

from odstkit.api.results import export
from odstkit.deploy.export_folder import read_record
from odstkit.deploy.export_place import default_place
from odstkit.deploy.formats import FORMATS
from odstkit.errors import OdstError
from odstkit.result import Engine

from .actions import Actions
from .controls import row_of, text_field

OFFERED = {
    "coco": ("COCO", "coco.json, for CVAT, Label Studio and FiftyOne"),
    "megadetector": ("MegaDetector", "megadetector.json, for Timelapse and AddaxAI"),
    "xmp": ("XMP", "Keywords in sidecars, for Lightroom, digiKam and darktable"),
}
"""Each format's label, and what its tooltip says."""


def _formats_in(folder: Path) -> set[str]:
    """Those of the offered formats that the export in this folder has."""
    found = {name for name in OFFERED if name in FORMATS and (folder / FORMATS[name].file).exists()}
    return found | ({"xmp"} if read_record(folder).get("sidecars") else set())


class ExportBar:
    """`row` has the controls. The formats that the folder holds are ticked, since an export removes the others."""

    def __init__(self, engine: Engine, actions: Actions) -> None:
        self.engine, self.actions = engine, actions
        self.folder = text_field("to", width="13em", placeholder="a folder in exports/")
        self.formats = {
            name: ipywidgets.Checkbox(description=label, tooltip=tooltip, indent=False)
            for name, (label, tooltip) in OFFERED.items()
        }
        self.row = row_of([actions.button("Export", self._export), self.folder, *self.formats.values()])
        self.folder.observe(self._tick_present, "value")
        self._tick_present()

    def _tick_present(self, _change: object = None) -> None:
        given = self.folder.value.strip()
        with suppress(OdstError, OSError, RuntimeError, ValueError):  # Exporting to it says what is wrong.
            for name in _formats_in(Path(given).expanduser() if given else default_place(self.engine.result())):
                self.formats[name].value = True

    def _export(self) -> str:
        self.actions.say("Exporting. With the model, this can take a minute or two…")
        formats = [name for name, box in self.formats.items() if box.value]
        path = export(self.engine, self.folder.value.strip() or None, format=formats)
        also = "".join(f"\n{OFFERED[name][1]}." for name in formats)
        return f"✓ Exported to {path}. Open report.html there first.{' It also holds:' if formats else ''}{also}"
