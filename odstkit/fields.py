"""Typed dataclasses from the untyped tables of manifests, `--set` and `run.json`."""

import dataclasses
import math
from collections.abc import Mapping
from numbers import Integral, Real
from os import PathLike
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from odstkit.errors import OdstError, unknown

T = TypeVar("T")
WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def build(kind: type[T], table: object, what: str = "setting") -> T:
    """An instance of the dataclass `kind`. Unknown names and values of the wrong type are refused by name."""
    if isinstance(table, kind):
        return table
    if not isinstance(table, Mapping):
        raise OdstError(f"Expected a table of {what}s, not {table!r}.")
    fields = {field.name: field for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    for name in table.keys() - fields.keys():
        raise unknown(what, name, fields)
    for name, field in fields.items():
        if name not in table and field.default is field.default_factory is dataclasses.MISSING:
            raise OdstError(f"The {what} {name!r} is missing from {dict(table)}. Add it.")
    hints = get_type_hints(kind)
    return kind(**{name: convert(value, hints[name], name, what) for name, value in table.items()})


def convert(value: Any, hint: Any, name: str, what: str = "setting") -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        [inner] = [argument for argument in arguments if argument is not NoneType]
        return None if value is None or value == "none" else convert(value, inner, name, what)
    if hint is Any:
        return value
    if origin is Literal:
        if value not in arguments:
            raise unknown(name, str(value), arguments)
        return value
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(convert(item, arguments[0], name, what) for item in items)
    if origin is dict:
        if not isinstance(value, Mapping):
            raise OdstError(f"The {what} {name!r} must be a table, not {value!r}.")
        return {key: convert(item, arguments[1], key, what) for key, item in value.items()}
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return build(hint, value, f"{name} key")
    number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    fits = {
        bool: isinstance(value, bool),
        int: number and value == int(value),
        float: number,
        str: isinstance(value, str | PathLike) or (number and isinstance(value, Integral)),
    }
    if not fits[hint]:
        raise OdstError(f"The {what} {name!r} must be {WORDS[hint]}, not {value!r}.")
    return hint(value)
