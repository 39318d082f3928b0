"""Manifests: TOML files that state a task's sources, splits and default recipe. See docs/manifests.md."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import field
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic.dataclasses import dataclass

from odstkit.errors import OdstError, unknown
from odstkit.recipe import inherit
from odstkit.storage.files import check_format
from odstkit.validation import OneOrMore, Validated, build, convert, must_be

FORMAT = 1
MAX_BYTES = 1 << 20
NOT_INHERITED = ("description", "published")


@dataclass(frozen=True)
class Draw(Validated):
    """Images taken at random from what earlier draws have left of a source: all of it, unless a number is given."""

    noun = "draw key"
    source: str
    only: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    count: int | None = None
    per_class: int | None = None
    balanced: bool = False
    fixed: bool = False
    if_short: Literal["refuse", "repeat", "take-all"] = "refuse"
    without_duplicates_of: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        numbers = [number for number in (self.count, self.per_class) if number is not None]
        if len(numbers) > 1 or any(number < 0 for number in numbers):
            raise OdstError(f"A draw from {self.source!r} takes either a count or a per_class, of 0 or more.")


@dataclass(frozen=True)
class Published(Validated):
    """Figures from a paper, in percent: for each method, under the columns' names in metrics.csv."""

    noun = "published key"
    source: str
    figures: dict[str, dict[str, float]]


@dataclass(frozen=True)
class Manifest(Validated):
    noun = "manifest key"
    format: int
    name: str
    sources: dict[str, dict[str, Any]]
    labelled: tuple[Draw, ...]
    pool: tuple[Draw, ...]
    validation: tuple[Draw, ...] = ()
    test: tuple[Draw, ...] = ()
    ood_validation: tuple[Draw, ...] = ()
    ood_test: dict[str, OneOrMore[Draw]] = field(default_factory=dict)
    relevant_share: Annotated[float, must_be("above 0 and at most 1", lambda share: 0 < share <= 1)] | None = None
    description: str = ""
    size: int | None = None
    split_by_seed: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    recipe: dict[str, Any] = field(default_factory=dict)
    corruptions: Literal["cifar10-c", "cifar100-c", "generated"] | None = None
    published: Published | None = None

    def used_sources(self) -> list[str]:
        roles = (self.labelled, self.validation, self.test, *self.ood_test.values(), self.ood_validation, self.pool)
        named = (name for draws in roles for draw in draws for name in (draw.source, *draw.without_duplicates_of))
        return list(dict.fromkeys(named))


def built_in(pattern: str = "*.toml") -> dict[str, Path]:
    """The paths of the built-in manifests, by name. The default pattern leaves out parts/, which others extend."""
    folder = Path(str(resources.files("odstkit.manifests")))
    return {
        path.relative_to(folder).with_suffix("").as_posix(): path
        for path in sorted(folder.glob(pattern), key=lambda path: path.stem)
    }


def data_root(data: str | Path | None) -> Path:
    return Path(data or os.environ.get("ODSTKIT_DATA") or "data").expanduser().absolute()


def read_manifest(name: str | Path, near: Path = Path(), seen: tuple[Path, ...] = ()) -> dict[str, Any]:
    """The manifest's table, merged with the one that it extends."""
    path = built_in("**/*.toml").get(str(name), near / Path(name).expanduser())
    if not path.is_file():
        if path.is_dir():
            raise OdstError(f"{name} is a folder, not a manifest. For folders of images, use --labelled and --pool.")
        raise OdstError(f"There is no file {path}.") if path.suffix else unknown("manifest", str(name), built_in())
    if path.resolve() in seen:
        raise OdstError(f"{path} extends itself. Break the circle.")
    if path.stat().st_size > MAX_BYTES:
        raise OdstError(f"{path} is larger than the limit of 1 MiB for a manifest. Is it the right file?")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise OdstError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    if "format" not in table:
        raise OdstError(f"{path} does not state its format. Begin it with the line: format = {FORMAT}")
    check_format(path, table["format"], FORMAT)
    table.setdefault("name", path.stem)
    table["sources"] = convert(table.get("sources", {}), dict[str, dict[str, Any]], "sources", "manifest key")
    for source in table["sources"].values():
        if str(source.get("path")).startswith(("./", "../")):
            source["path"] = str((path.parent / source["path"]).absolute())
    merged: dict[str, Any] = {}
    for parent in convert(table.pop("extends", []), tuple[str, ...], "extends", "manifest key"):
        inherited = read_manifest(parent, path.parent, (*seen, path.resolve()))
        merged = _merge(merged, {key: value for key, value in inherited.items() if key not in NOT_INHERITED})
    return _merge(merged, table)


def _merge(parent: dict[str, Any], table: dict[str, Any]) -> dict[str, Any]:
    merged = parent | table
    for key in ("sources", "settings", "recipe", "ood_test"):  # Anything else, a role's draws too, is replaced whole.
        old, new = (convert(side.get(key, {}), dict[str, Any], key, "manifest key") for side in (parent, table))
        merged[key] = inherit(old, new) if key == "recipe" and old else old | new
    return merged


def parse(table: Mapping[str, Any]) -> Manifest:
    """Validate a manifest's table, after replacing each "$name" by that entry of its [settings]."""
    settings = convert(table.get("settings", {}), dict[str, Any], "settings", "manifest key")

    def fill(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: fill(item) for key, item in value.items()}
        if isinstance(value, list):
            parts = [(fill(item), isinstance(item, str)) for item in value]  # A list in place of a name is spliced in.
            return [item for part, named in parts for item in (part if named and isinstance(part, list) else [part])]
        if isinstance(value, str) and value.startswith("$") and value[1:] in settings:
            return settings[value[1:]]
        return value

    return build(Manifest, fill(dict(table)))
