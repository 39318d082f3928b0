"""Find the few relevant images in a huge unlabelled pool, learn from them, and see what was chosen."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from odstkit.errors import OdstError
from odstkit.version import __version__

if TYPE_CHECKING:
    from odstkit import figures, stages
    from odstkit.api import compare, export, label_store, predict, report, resume, run
    from odstkit.cache_survey import cache_usage
    from odstkit.curate.search import Search
    from odstkit.data.task import Task
    from odstkit.datasets import download, duplicates, inspect, list_manifests, read_images
    from odstkit.encoding import Encoder, embed
    from odstkit.labels.audit import Audit
    from odstkit.labels.store import LabelStore
    from odstkit.loading import load_task
    from odstkit.merging import merge, unmerge
    from odstkit.methods.nsst import Nsst
    from odstkit.methods.odst import Odst
    from odstkit.runs.run import Run
    from odstkit.searching import find, grow
    from odstkit.selfcheck import check
    from odstkit.sharing import share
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
    "share",
    "stages",
    "unmerge",
]
_HOMES = {
    **{"find": "searching", "grow": "searching", "check": "selfcheck"},
    **{"share": "sharing", "merge": "merging", "unmerge": "merging"},
    **{"Encoder": "encoding", "embed": "encoding", "cache_usage": "cache_survey"},
    **{"Nsst": "methods", "Odst": "methods", "TensorBoard": "training.callbacks"},
    **dict.fromkeys(("Method", "Relevance", "Stream"), "training.method"),
    **dict.fromkeys(("download", "duplicates", "inspect", "list_manifests", "read_images"), "datasets"),
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `odstkit --help` does not wait for torch."""
    if name in ("figures", "stages", "widgets"):
        return import_module(f"odstkit.{name}")
    if name in __all__:
        return getattr(import_module(f"odstkit.{_HOMES.get(name, 'api')}"), name)
    raise AttributeError(f"module 'odstkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
