"""What the tests of searches share. In `photos`, a pool image's name begins with its colour's number."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from odstkit.curate.result import CURVE, SearchResult

NAMES = ["red", "=green", "blue", None]


def colour(id):
    return NAMES[int(Path(id).name[0])]


def answer_page(search, name=None, **options):
    """Simulated answers. Returns the page."""
    page = search.page(name, **options)
    search.answer({id: colour(id) if colour(id) in search.classes else None for id in page.id})
    return page


def until_done(search, name=None):
    for _ in range(15):
        if (search.progress.done if name is None else search.progress.done[[name]]).all():
            return search
        answer_page(search, name)
    raise AssertionError(f"Never done:\n{search.progress}")


def propose(monkeypatch, ids):
    """Make every search's model select just these images, as its first class. Exports skip their report."""

    def selection(result):
        rows = np.flatnonzero(np.isin(result.pool.ids, ids))
        nothing = result.state.selection.subset(np.empty(0, np.int64))
        return replace(nothing.plus(rows, np.zeros_like(rows), np.ones(len(rows))), curve=CURVE)

    monkeypatch.setattr(SearchResult, "selection", property(selection))
    monkeypatch.setattr("odstkit.figures.report.report_page", lambda *_, **__: "")
