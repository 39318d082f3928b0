"""Users' own methods: a class, `module:Class`, or `path/to/file.py:Class`."""

import importlib
import inspect
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor

from odstkit.errors import OdstError
from odstkit.methods.procedure import Procedure
from odstkit.storage.files import digest
from odstkit.training import Method

UserClass = type[Method] | type[Procedure]
GIVEN: dict[str, UserClass] = {}
"""The classes that this process was given, by name."""


class MethodNotGiven(OdstError):
    """A run of a user's method was opened without that method's code."""


def register(method: Any) -> str:
    """Check a user's method, import it if it is given as text, and return the name that runs know it by."""
    if isinstance(method, str):
        method = GIVEN.get(method) if method in GIVEN and not method.startswith("__main__:") else _import(method)
    if not (isinstance(method, type) and issubclass(method, Method | Procedure)):
        raise OdstError(f"{method!r} is no method. Give a name, or a subclass of odstkit.Method or odstkit.Odst.")
    if issubclass(method, Method) and method.loss is Method.loss:
        raise OdstError(f"{method.__name__} has no loss(self, model, batch, step). Write one.")
    name = f"{method.__module__}:{method.__name__}"
    GIVEN[name] = method
    return name


def _import(text: str) -> Any:
    where, _, name = text.rpartition(":")
    file = Path(where).expanduser().absolute()
    folder, module = (file.parent, file.stem) if file.suffix == ".py" else (Path.cwd(), where)
    sys.path.append(str(folder))  # Last, so that it hides no installed package.
    try:
        found = importlib.import_module(module)
    except (ImportError, SyntaxError, TypeError, ValueError) as error:
        raise OdstError(f"Cannot import {where} ({error}). Give module:Class, or path/to/file.py:Class.") from None
    if file.suffix == ".py" and Path(found.__file__ or "").resolve() != file.resolve():
        raise OdstError(f"Another module is already called {module!r}. Rename {file}.")
    if not hasattr(found, name):
        raise OdstError(f"{where} has no class {name!r}. Check the name.")
    return getattr(found, name)


def find(name: str) -> UserClass:
    if name not in GIVEN:
        raise MethodNotGiven(
            f"This run needs its method {name}, and a run folder may not choose code to import. "
            "Name it again, as --method."
        )
    return GIVEN[name]


def import_path(name: str) -> str:
    """The text from which another process can import the method."""
    file = getattr(sys.modules[find(name).__module__], "__file__", None)
    if file is None or name.startswith("__main__:"):
        raise OdstError(f"{name} exists only in this kernel. Train it here with fit(), or move it into a file.")
    return name if "." in name else f"{file}:{name.rpartition(':')[2]}"


def text_digest(method: UserClass) -> str:
    """A digest of the class's source without its comments. Unlike `code_digests`, it suits any version of Python."""
    return digest([re.sub(r"\s*#.*", "", part) for part in source_parts(method)])


def source_parts(method: UserClass) -> list[str]:
    """The source of each function, and the value of each plain attribute, that the user wrote in the class."""
    parts = []
    for each in (each for each in method.__mro__ if not each.__module__.startswith(("odstkit.", "torch.", "builtins"))):
        for name, value in vars(each).items():
            with suppress(OSError):  # Code typed at a bare prompt has no source.
                if inspect.isfunction(value):
                    parts.append(inspect.getsource(value))
                elif not name.startswith("_") and not isinstance(value, Tensor) and " at 0x" not in repr(value):
                    parts.append(f"{name} = {value!r}")
    return parts
