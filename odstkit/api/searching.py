"""Start a live search, and take new photos into a search or a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from odstkit.curate import exchange
from odstkit.curate.folder import is_search
from odstkit.curate.search import Search
from odstkit.curate.start import start
from odstkit.deploy.growth import added_summary, grow_run
from odstkit.errors import OdstError
from odstkit.progress import say
from odstkit.remedies import command, in_notebook
from odstkit.runs.run import Run, RunLike


def find(
    pool: Any,
    like: Any = None,
    text: str | Mapping[Any, str] | None = None,
    *,
    out: str | Path | None = None,
    labels: str | Path | None = None,
    wait: bool = True,
    **settings: Any,
) -> Search:
    """Start a search of `pool`, or go on with it. The pool is anything that `read_images` takes, or a run.

    `like` is `{name: source}`, or a source of class folders. A single image or a flat folder is one class. `text` is
    `{name: words}`. Calling it again keeps the answers and the classes, and gives the named ones these examples or
    words. The settings are model, image_size, precision, text_model and purity.

    `out` is by default under searches/. `labels` attaches a label store other than the project's own. Without `wait`,
    the pool is embedded in another process, and the search begins with the images that are ready.
    """
    if not exchange.is_run(pool):
        folder, inputs = start(pool, like, text, out, labels, settings)
        if wait and not in_notebook() and not inputs.pool_is_embedded():
            say(f"Answering can begin while the pool is embedded: {command('curate', folder.path)}")
        return Search(folder, inputs, wait)
    if like is not None or text or labels:
        raise OdstError("A run brings its own classes and answers. Open it as a search, and then add further classes.")
    return Search(*exchange.search_of(Run.of(pool), out, settings), wait)


def grow(search: Search | RunLike) -> int:
    """Embed and score the photos that are new in the pool of a search or a run. Returns how many those are.

    A run is not trained again: its reported model scores them, and its export then holds the accepted ones.
    """
    if isinstance(search, Search):
        return search.grow()
    if isinstance(search, str | Path) and is_search(search):
        opened = Search.open(search)
        say(f"{opened.growth} The pool has {len(opened.pool):,} images.")
        return opened.growth.added or 0
    run = Run.of(search)
    count = grow_run(run)
    say(added_summary(run))
    return count
