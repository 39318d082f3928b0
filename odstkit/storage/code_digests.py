"""Digests of the code that makes a run, so that edited code is never handed the old code's results."""

import ast
import dis
import hashlib
import inspect
import sys
import sysconfig
from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import is_dataclass
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from odstkit.storage.files import digest

PACKAGE = Path(__file__).parents[1]
LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
SOURCES = {
    ".".join(("odstkit", *path.relative_to(PACKAGE).with_suffix("").parts)).removesuffix(".__init__"): path.read_bytes()
    for pattern in ("*.py", "*/**/*.py")
    for path in PACKAGE.glob(pattern)
}
"""The source of each odstkit module. It is read on import, so that it describes the code that is loaded."""
ENGINE = "odstkit.runs.run"
"""The module that runs every method. A run depends on it and on all that it imports."""
INDEXES = ("odstkit", "odstkit.methods")
"""Modules that only list the commands or the methods. A run does not depend on those, so their imports are ignored."""
NOT_COUNTED = ("odstkit.labels.store", "odstkit.labels.link")
"""Modules that only store and find answers. A run compares the answers themselves with those that it used."""
_LOGS: dict[int, object] = {}
"""Containers that were empty when first seen. The code fills them as it runs, so they do not count as constants."""


def code_digests(method: type) -> dict[str, str]:
    """Digests of a method's user code and of the odstkit code that it runs on. They vary with the Python version."""
    walk = _Walk()
    walk.describe(method)
    return {
        "python": str(sys.implementation.cache_tag),
        "own": digest(sorted(walk.own)),
        "odstkit": digest(_with_imports([ENGINE, *walk.methods])),
    }


def _with_imports(modules: Iterable[str]) -> dict[str, str]:
    """The digests of these modules of odstkit, and of all that they import from it."""
    found: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        name = waiting.pop()
        if name in SOURCES and name not in found and name not in NOT_COUNTED:
            found[name], imported = _parse(SOURCES[name])
            if name not in INDEXES:
                waiting += imported
    return found


@cache
def _parse(source: bytes) -> tuple[str, list[str]]:
    """A digest that ignores comments, docstrings and layout, and the names that the module imports, at any depth."""
    imported: list[str] = []

    def visit(statements: list[Any]) -> None:
        docstrings = [each for each in statements if isinstance(each, ast.Expr) and type(each.value) is ast.Constant]
        statements[:] = [each for each in statements if each not in docstrings]
        for each in statements:
            if isinstance(each, ast.Import):
                imported.extend(alias.name for alias in each.names)
            elif isinstance(each, ast.ImportFrom):
                imported.extend([str(each.module), *(f"{each.module}.{alias.name}" for alias in each.names)])
            for block in ("body", "orelse", "finalbody", "handlers", "cases"):
                visit(getattr(each, block, []))

    tree = ast.parse(source)
    visit(tree.body)
    return digest(ast.dump(tree)), imported


def module_digest(module: torch.nn.Module) -> str:
    """A digest of a network's weights, its layers' public attributes, and the user's code in those layers."""
    walk = _Walk()
    layers = [
        [type(layer), {name: value for name, value in vars(layer).items() if name[0] != "_"}]
        for layer in module.modules()
    ]
    weights = [[name, walk.describe(value)] for name, value in module.state_dict().items()]
    return digest(weights, [walk.describe(tuple(layer)) for layer in layers], sorted(walk.own))


def _owner(module: str | None) -> str | None:
    """Who owns a module: "odstkit" for its methods, "own" for the user, or None for code that is not followed."""
    name = module or ""
    if name.partition(".")[0] == "odstkit":
        return "odstkit" if name.startswith("odstkit.methods") else None
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    installed = file.startswith(LIBRARIES) or "site-packages" in file or "dist-packages" in file
    return None if name in sys.builtin_module_names or installed else "own"


class _Walk:
    """Collects the helpers and constants that classes and functions refer to, recursively."""

    def __init__(self) -> None:
        self.own: list[str] = []
        """A digest of each of the user's classes and functions."""
        self.methods: set[str] = set()
        """The modules of odstkit's methods that were reached."""
        self._seen: dict[int, object] = {}

    def describe(self, value: Any, depth: int = 0) -> Any:
        """A JSON value that changes whenever `value` does."""
        inner = partial(self.describe, depth=depth + 1)
        if isinstance(value, type | FunctionType):
            self._follow(value)
            return value.__qualname__
        if value is None or isinstance(value, str | bytes | int | float | complex | range | slice | Path | np.generic):
            return repr(value)
        if isinstance(value, np.ndarray | torch.Tensor):
            array = value.detach().cpu().double().numpy() if isinstance(value, torch.Tensor) else value
            return hashlib.blake2b(array.tobytes()).hexdigest()
        if isinstance(value, list | set | dict) and (not value or id(value) in _LOGS):
            _LOGS[id(value)] = value
            return "empty"
        if depth > 8:
            return type(value).__name__
        if isinstance(value, dict):
            return [[inner(key), inner(item)] for key, item in value.items()]
        if isinstance(value, list | tuple):
            return [inner(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(digest(inner(item)) for item in value)
        if isinstance(value, partial):
            return inner([value.func, value.args, value.keywords])
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, inner(value.co_consts)]
        for name in ("__func__", "__wrapped__", "fget"):
            if hasattr(value, name):
                return inner(getattr(value, name))
        if isinstance(value, torch.nn.Module):
            return [inner(type(value)), repr(value)]
        if is_dataclass(value) or isinstance(value, SimpleNamespace | Namespace) or _owner(type(value).__module__):
            return [inner(type(value)), inner(dict(getattr(value, "__dict__", {})))]
        return type(value).__name__

    def _follow(self, code: type | FunctionType) -> None:
        if id(code) in self._seen:
            return
        self._seen[id(code)] = code
        if isinstance(code, FunctionType) and hasattr(code, "__wrapped__"):
            self.describe(code.__wrapped__)
        owner = _owner(code.__module__)
        if not owner:
            return
        if isinstance(code, type):
            members = {name: each for name, each in vars(code).items() if name[:2] != "__" or callable(each)}
            content: list[Any] = [code.__bases__, list(members.items())]
        else:
            cells = tuple(inspect.getclosurevars(code).nonlocals.values())
            content = [code.__code__, code.__defaults__, code.__kwdefaults__, cells, *_named(code)]
        described = self.describe(tuple(content))
        if owner == "own":
            self.own.append(digest(code.__qualname__, described))
        else:
            self.methods.add(code.__module__)


def _named(function: FunctionType) -> Iterator[Any]:
    """The globals that a function reads and never sets, and the attributes that it reads of the user's modules."""
    codes = [function.__code__]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    steps = [step for code in codes for step in dis.get_instructions(code)]
    read, written = ({step.argval for step in steps if step.opname == kind} for kind in ("LOAD_GLOBAL", "STORE_GLOBAL"))
    attributes = sorted({name for code in codes for name in code.co_names})
    values = [function.__globals__.get(name) for name in sorted(read - written)]
    for value in values:
        if not isinstance(value, ModuleType):
            yield value
        elif _owner(value.__name__):
            found = (vars(value)[name] for name in attributes if name in vars(value))
            values += [each for each in found if not any(each is known for known in values)]
