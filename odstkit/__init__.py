"""Find the few relevant images in a huge unlabelled pool, learn from them, and see what was chosen."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from odstkit.errors import OdstError
from odstkit.version import __version__

if TYPE_CHECKING:
    from odstkit import figures, stages
    from odstkit.api.cache_survey import cache_usage
    from odstkit.api.datasets import download, duplicates, inspect, list_manifests, read_images
    from odstkit.api.encoding import Encoder, embed
    from odstkit.api.merging import merge, unmerge
    from odstkit.api.results import export, grow, predict, report
    from odstkit.api.searching import find
    from odstkit.api.self_training import self_train
    from odstkit.api.selfcheck import check
    from odstkit.api.sharing import share
    from odstkit.api.training import compare, label_store, resume, run
    from odstkit.curate.search import Search
    from odstkit.data.task import Task
    from odstkit.labels.audit import Audit
    from odstkit.labels.store import LabelStore
    from odstkit.methods.nsst import Nsst
    from odstkit.methods.odst import Odst
    from odstkit.result import Result
    from odstkit.runs.loading import load_task
    from odstkit.runs.run import Run
    from odstkit.training.callbacks import TensorBoard
    from odstkit.training.method import Method, Relevance
    from odstkit.training.streams import Stream

__all__ = [
    "Audit",
    "Encoder",
    "LabelStore",
    "Method",
    "Nsst",
    "Odst",
    "OdstError",
    "Relevance",
    "Result",
    "Run",
    "Search",
    "Stream",
    "Task",
    "TensorBoard",
    "__version__",
    "cache_usage",
    "check",
    "compare",
    "download",
    "duplicates",
    "embed",
    "export",
    "figures",
    "find",
    "grow",
    "inspect",
    "label_store",
    "list_manifests",
    "load_task",
    "merge",
    "predict",
    "read_images",
    "report",
    "resume",
    "run",
    "self_train",
    "share",
    "stages",
    "unmerge",
]
_HOMES = {
    "api.cache_survey": ["cache_usage"],
    "api.datasets": ["download", "duplicates", "inspect", "list_manifests", "read_images"],
    "api.encoding": ["Encoder", "embed"],
    "api.merging": ["merge", "unmerge"],
    "api.results": ["Result", "Run", "Search", "export", "grow", "predict", "report"],
    "api.searching": ["find"],
    "api.self_training": ["self_train"],
    "api.selfcheck": ["check"],
    "api.sharing": ["share"],
    "api.training": ["compare", "label_store", "resume", "run"],
    "data.task": ["Task"],
    "labels.audit": ["Audit"],
    "labels.store": ["LabelStore"],
    "methods": ["Nsst", "Odst"],
    "runs.loading": ["load_task"],
    "training.callbacks": ["TensorBoard"],
    "training.method": ["Method", "Relevance", "Stream"],
}
"""The public names, by the module that defines them."""


def __getattr__(name: str) -> Any:
    """Import on first use, so that `odstkit --help` does not wait for torch."""
    if name in ("figures", "stages", "widgets"):
        return import_module(f"odstkit.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"odstkit.{home}"), name)
    raise AttributeError(f"module 'odstkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
