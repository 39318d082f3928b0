"""Find the few relevant images in a huge unlabelled pool, learn from them, and see what was chosen."""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from odstkit.errors import OdstError as OdstError
from odstkit.version import __version__ as __version__

# Result, Run and Search come through api.results, which registers both kinds of result and keeps reports current.
if TYPE_CHECKING:
    from odstkit import figures as figures
    from odstkit import stages as stages
    from odstkit.api.cache_survey import cache_usage as cache_usage
    from odstkit.api.datasets import download as download
    from odstkit.api.datasets import duplicates as duplicates
    from odstkit.api.datasets import inspect as inspect
    from odstkit.api.datasets import list_manifests as list_manifests
    from odstkit.api.datasets import read_images as read_images
    from odstkit.api.encoding import Encoder as Encoder
    from odstkit.api.encoding import embed as embed
    from odstkit.api.merging import merge as merge
    from odstkit.api.merging import unmerge as unmerge
    from odstkit.api.results import Result as Result
    from odstkit.api.results import Run as Run
    from odstkit.api.results import Search as Search
    from odstkit.api.results import export as export
    from odstkit.api.results import grow as grow
    from odstkit.api.results import predict as predict
    from odstkit.api.results import report as report
    from odstkit.api.searching import find as find
    from odstkit.api.self_training import self_train as self_train
    from odstkit.api.selfcheck import check as check
    from odstkit.api.sharing import share as share
    from odstkit.api.training import compare as compare
    from odstkit.api.training import label_store as label_store
    from odstkit.api.training import resume as resume
    from odstkit.api.training import run as run
    from odstkit.data.task import Task as Task
    from odstkit.labels.audit import Audit as Audit
    from odstkit.labels.store import LabelStore as LabelStore
    from odstkit.methods.nsst import Nsst as Nsst
    from odstkit.methods.odst import Odst as Odst
    from odstkit.runs.loading import load_task as load_task
    from odstkit.training.callbacks import TensorBoard as TensorBoard
    from odstkit.training.method import Method as Method
    from odstkit.training.method import Relevance as Relevance
    from odstkit.training.streams import Stream as Stream


def _lazy_imports() -> dict[str, str]:
    """Map each name that is imported under TYPE_CHECKING above to its module, so that public names are listed once."""
    tree = ast.parse(Path(__file__).read_text(encoding="utf-8"))
    block = next(node for node in tree.body if isinstance(node, ast.If))
    imports = [node for node in block.body if isinstance(node, ast.ImportFrom)]
    return {alias.name: str(node.module) for node in imports for alias in node.names}


_MODULE_OF = _lazy_imports()
if not TYPE_CHECKING:  # Type checkers cannot read a computed list.
    __all__ = ["OdstError", "__version__", *_MODULE_OF]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `odstkit --help` does not wait for torch."""
    if name in ("figures", "stages", "widgets"):
        return import_module(f"odstkit.{name}")
    if name in _MODULE_OF:
        return getattr(import_module(_MODULE_OF[name]), name)
    raise AttributeError(f"module 'odstkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return globals()["__all__"]
