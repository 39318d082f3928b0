"""Photos from the browser's computer."""

from pathlib import Path
from typing import Any

import traitlets

from odstkit.data.readers.folders import is_image
from odstkit.errors import OdstError, some
from odstkit.storage.files import file_name, size_text

from .views import View, source

MOST_BYTES = 500 * 2**20


class Upload(View):
    _esm = source("connection.js", "upload.js")

    status = traitlets.Unicode().tag(sync=True)
    most_bytes = traitlets.Int(MOST_BYTES).tag(sync=True)

    def __init__(self) -> None:
        super().__init__()
        self.clear()
        self.on_msg(self._receive)

    def clear(self) -> None:
        self._files: list[tuple[str, int, bytearray]] = []
        """Each chosen file's name and size, and the bytes that have arrived of it."""
        self.status = ""

    @property
    def _problem(self) -> str:
        """Why the files cannot be used yet, if they cannot."""
        wanted = sum(size for _, size, _ in self._files)
        arrived = sum(len(data) for _, _, data in self._files)
        if wanted > MOST_BYTES:
            return f"These files have {size_text(wanted)}, and the most is {size_text(MOST_BYTES)}. Choose fewer."
        return f"Wait: {arrived / wanted:.0%} of the photos has arrived." if arrived < wanted else ""

    def _receive(self, _widget: object, message: dict[str, Any], buffers: list[memoryview]) -> None:
        if "files" in message:
            self._files = [(each["name"], each["size"], bytearray()) for each in message["files"]]
        else:
            self._files[message["number"]][2].extend(buffers[0])
        self.status = self._problem or some([name for name, _, _ in self._files])

    def save(self, folder: Path) -> list[Path]:
        """Write the chosen files into `folder`, under their own names."""
        if self._problem:
            raise OdstError(self._problem)
        others = [name for name, _, _ in self._files if not is_image(name)]
        if others:
            raise OdstError(f"Only photos can be examples, and not {some(others)}. Choose again.")
        paths = [folder / str(number) / file_name(name) for number, (name, _, _) in enumerate(self._files)]
        for path, (_, _, data) in zip(paths, self._files, strict=True):
            path.parent.mkdir()
            path.write_bytes(data)
        return paths
