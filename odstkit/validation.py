"""Settings and manifests are validated by pydantic. This module puts its errors into words that name the remedy."""

import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from os import PathLike, fspath
from types import NoneType
from typing import Annotated, Any, ClassVar, TypeVar, get_args, get_origin

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from odstkit.errors import OdstError, check_known, unknown

T = TypeVar("T")
CONFIG = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, arbitrary_types_allowed=True)
WORDS = {"bool": "true or false", "int": "a whole number", "float": "a number", "finite": "a number", "string": "text"}
"""What a value must be, in words, by the first word of pydantic's error type."""
_adapter = cache(partial(TypeAdapter, config=CONFIG))


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


OneOrMore = Annotated[tuple[T, ...], BeforeValidator(_as_list)]


def must_be(words: str, test: Callable[[Any], bool]) -> AfterValidator:
    """A check for an `Annotated` type. `words` complete the message "The setting must be ..."."""

    def check(value: Any) -> Any:
        if not test(value):
            raise ValueError(words)
        return value

    return AfterValidator(check)


class Validated:
    """Base class for pydantic dataclasses that raise OdstError for bad input. Messages call a field a `noun`."""

    __pydantic_config__ = CONFIG
    noun: ClassVar[str] = "setting"

    @model_validator(mode="before")
    @classmethod
    def _check_names(cls: Any, table: Any) -> Any:
        if isinstance(table, Mapping):
            check_known(cls.noun, table, cls.__pydantic_fields__)
            for name, field in cls.__pydantic_fields__.items():
                if field.is_required() and name not in table:
                    raise OdstError(f"The {cls.noun} {name!r} is missing from {dict(table)}. Add it.")
        return table

    @field_validator("*", mode="wrap")
    @classmethod
    def _check_value(cls: Any, value: Any, validate: Any, info: Any) -> Any:
        return _checked(validate, value, cls.__pydantic_fields__[info.field_name].annotation, info.field_name, cls.noun)


def build(kind: type[T], table: Mapping[str, Any]) -> T:
    """Make an instance of a `Validated` dataclass from a table, such as a manifest, `--set` or `run.json`."""
    return TypeAdapter(kind).validate_python(table)


def convert(value: Any, hint: Any, name: str, noun: str = "setting") -> Any:
    """Validate one value, and convert it to the type `hint`."""
    return _checked(_adapter(hint).validate_python, value, hint, name, noun)


def _checked(validate: Callable[[Any], Any], value: Any, hint: Any, name: str, noun: str) -> Any:
    """Validate a value. TOML has no null, so "none" means None. One item may stand for a list, and a path for text."""
    if isinstance(value, str) and value == "none" and NoneType in get_args(hint):
        return None
    value = _as_list(value) if get_origin(hint) is tuple else value
    try:
        found = validate(fspath(value) if isinstance(value, PathLike) else value)
    except ValidationError as errors:
        error = errors.errors()[0]
        if error["type"] == "literal_error":
            raise unknown(name, str(error["input"]), re.findall(r"'(.*?)'", error["ctx"]["expected"])) from None
        words = error.get("ctx", {}).get("error") or WORDS.get(error["type"].partition("_")[0], "a table")
        raise OdstError(f"The {noun} {name!r} must be {words}, not {error['input']!r}.") from None
    # Pydantic would take `steps = true` for one step, and `steps = "5"` for five.
    if isinstance(value, bool) != isinstance(found, bool) or (
        isinstance(value, str) and isinstance(found, int | float)
    ):
        raise OdstError(f"The {noun} {name!r} must be {WORDS[type(found).__name__]}, not {value!r}.")
    return found
