"""Find the few relevant images in a huge unlabelled pool, learn from them, and see what was chosen."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from odstkit.errors import OdstError
from odstkit.version import __version__

# Result, Run and Search come through api.results, which registers both kinds of result and keeps reports current.
if TYPE_CHECKING:
    from odstkit import figures, stages
    from odstkit.api.cache_survey import cache_usage
    from odstkit.api.comparing import compare
    from odstkit.api.datasets import download, duplicates, inspect, list_manifests, read_images
    from odstkit.api.encoding import Encoder, embed
    from odstkit.api.merging import merge, unmerge
    from odstkit.api.results import Result, Run, Search, export, grow, predict, report
    from odstkit.api.searching import find
    from odstkit.api.self_training import self_train
    from odstkit.api.selfcheck import check
    from odstkit.api.sharing import share
    from odstkit.api.training import label_store, resume, run
    from odstkit.data.task import Task
    from odstkit.labels.audit import Audit
    from odstkit.labels.store import LabelStore
    from odstkit.methods.nsst import Nsst
    from odstkit.methods.odst import Odst
    from odstkit.runs.loading import load_task
    from odstkit.training.callbacks import TensorBoard
    from odstkit.training.method import Method, Relevance
    from odstkit.training.streams import Stream

_NAMES = {
    "api.cache_survey": ["cache_usage"],
    "api.comparing": ["compare"],
    "api.datasets": ["download", "duplicates", "inspect", "list_manifests", "read_images"],
    "api.encoding": ["Encoder", "embed"],
    "api.merging": ["merge", "unmerge"],
    "api.results": ["Result", "Run", "Search", "export", "grow", "predict", "report"],
    "api.searching": ["find"],
    "api.self_training": ["self_train"],
    "api.selfcheck": ["check"],
    "api.sharing": ["share"],
    "api.training": ["label_store", "resume", "run"],
    "data.task": ["Task"],
    "labels.audit": ["Audit"],
    "labels.store": ["LabelStore"],
    "methods.nsst": ["Nsst"],
    "methods.odst": ["Odst"],
    "runs.loading": ["load_task"],
    "training.callbacks": ["TensorBoard"],
    "training.method": ["Method", "Relevance"],
    "training.streams": ["Stream"],
}
"""The public names, by the module that gives them."""
if not TYPE_CHECKING:  # Type checkers cannot read a computed list.
    __all__ = ["OdstError", "__version__", "figures", "stages", *(name for names in _NAMES.values() for name in names)]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `odstkit --help` does not wait for torch."""
    if name in ("figures", "stages", "widgets"):
        return import_module(f"odstkit.{name}")
    for module, names in _NAMES.items():
        if name in names:
            return getattr(import_module(f"odstkit.{module}"), name)
    raise AttributeError(f"module 'odstkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return globals()["__all__"]
