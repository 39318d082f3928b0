"""Stand-ins for machines that the tests may not have: a record of torch's operations, and Windows' open files."""

import os
from contextlib import contextmanager, suppress
from pathlib import Path

from torch.utils._python_dispatch import TorchDispatchMode


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        found = operation(*args, **kwargs or {})
        self.operations.append((operation, args, kwargs or {}, found))
        return found


def in_use(name):
    """Whether this process has the file, or one in the folder, open or mapped. For Linux."""
    found = Path("/proc/self/maps").read_text()
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            found += f" {link.readlink()}\n" if link.is_file() else ""
    return f" {name}\n" in found or f" {name}/" in found


@contextmanager
def windows_files(monkeypatch):
    """An open or mapped file cannot be moved, replaced or removed, nor can its folder. No folder is replaced.

    Gives the list of what was refused.
    """
    refused = []

    def strict(real):
        def call(*paths, **options):
            folder = f"/proc/self/fd/{options['dir_fd']}" if options.get("dir_fd") else "."
            names = [str(Path(folder, path).resolve()) for path in paths]
            held = any(in_use(name) for name in names if Path(name).exists())
            if held or (len(names) == 2 and Path(names[1]).is_dir()):
                refused.append(names[-1])
                raise PermissionError(13, "The file is being used by another process", names[-1])
            return real(*paths, **options)

        return call

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink", "remove"):
            patch.setattr(os, name, strict(getattr(os, name)))
        yield refused
