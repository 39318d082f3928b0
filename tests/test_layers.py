from graphlib import TopologicalSorter
from pathlib import Path

import grimp


def test_no_modules_import_each_other_in_a_circle(monkeypatch):
    """`make lint` checks this among a package's children. Here `__init__.py` counts too, as do imports for typing."""
    monkeypatch.syspath_prepend(Path(__file__).parent.parent)
    graph = grimp.build_graph("odstkit", "widgets", cache_dir=None)
    # The package's own `__init__.py` imports nothing until a name is asked for.
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules - {"odstkit"}}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("odstkit.selftrain") < order.index("odstkit.runs.run")
