"""Start a live search, or go on with it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from odstkit.api.results import Search
from odstkit.curate import exchange
from odstkit.curate.scope import Folders, Limit
from odstkit.curate.start import start
from odstkit.data.limits import When
from odstkit.errors import OdstError
from odstkit.progress import say
from odstkit.remedies import command, in_notebook
from odstkit.runs.run import Run


def find(
    pool: Any,
    like: Any = None,
    text: str | Mapping[Any, str] | None = None,
    *,
    out: str | Path | None = None,
    labels: str | Path | None = None,
    wait: bool = True,
    folders: Folders = None,
    since: When = None,
    until: When = None,
    **settings: Any,
) -> Search:
    """Start a search of `pool`, or go on with it. The pool is anything that `read_images` takes, or a run.

    `like` is `{name: source}`, or a source of class folders. A single image or a flat folder is one class. `text` is
    `{name: words}`. Calling it again keeps the answers and the classes, and gives the named ones these examples or
    words. A photo may come with a box around its subject, in the upright photo's pixels:
    `{"bike": ("street.jpg", (x0, y0, x1, y1))}`.

    The settings are model, image_size, field_of_view, precision, text_model, purity and event_gap.

    `folders`, `since` and `until` are as in `Search.limit`. If none is given, a search keeps the limit that it has.
    `folders=[]` lifts it.

    `out` defaults to a folder under searches/. `labels` attaches a label store other than the project's own. With
    `wait=False`, the pool is embedded in another process, and the search begins with the images that are ready.
    """
    limit = None if folders is since is until is None else Limit.of(folders, since, until)
    if not exchange.is_run(pool):
        folder, inputs = start(pool, like, text, out, labels, settings, limit=limit)
        if wait and not in_notebook() and not inputs.pool_is_embedded():
            say(f"Answering can begin while the pool is embedded: {command('curate', folder.path)}")
        return Search(folder, inputs, wait)
    if like is not None or text or labels:
        raise OdstError("A run brings its own classes and answers. Open it as a search, and then add further classes.")
    search = Search(*exchange.search_of(Run.of(pool), out, settings), wait)
    if limit is not None:
        search.limit(folders, since, until)
    return search
