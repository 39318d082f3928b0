"""Controls that limit a search to a folder and to dates."""

from collections.abc import Callable

import ipywidgets
import numpy as np

from odstkit.api.results import Search
from odstkit.curate.scope import Limit
from odstkit.data import Images
from odstkit.data.events import Timeline
from odstkit.data.limits import folder_names

from .actions import Actions
from .controls import dropdown, row_of, text_field

EVERYWHERE = ("All folders", ())


def _show(control: ipywidgets.Widget, shown: object) -> None:
    control.layout.display = None if shown else "none"


class LimitBar(ipywidgets.VBox):
    """It shows only the controls that could limit this pool. `on_change` is called after the limit has changed."""

    def __init__(self, search: Search, on_change: Callable[[], None]) -> None:
        self.search, self._on_change, self.actions = search, on_change, Actions()
        self.folder = dropdown("Seek in", [EVERYWHERE], ())
        self.folder.layout.max_width = "24em"
        self.since, self.until = text_field("from", "11em"), text_field("until", "11em")
        self._apply = self.actions.button("Limit", self._limit)
        self._lift = self.actions.button("Lift the limit", self._lift_limit)
        self._pool: Images | None = None
        self._shown: Limit | None = None
        self._folders: list[str] = []
        self._days: list[str] = []
        """The pool's first and last day, if those differ."""
        super().__init__([row_of([self.folder, self.since, self.until, self._apply, self._lift]), self.actions])

    def follow(self) -> None:
        """Show the search's limit, if that or the pool has changed since it was last shown."""
        pool, limit = self.search.pool, self.search.record.limit
        if pool is not self._pool:
            self._survey(pool)
        elif limit == self._shown:
            return
        self._shown = limit
        choices = dict.fromkeys(filter(None, [limit.folders, *((name,) for name in self._folders)]))
        self.folder.options = [EVERYWHERE, *((", ".join(names), names) for names in choices)]
        self.folder.value, self.since.value, self.until.value = limit.folders, limit.since, limit.until
        self.since.placeholder, self.until.placeholder = self._days or ("", "")
        _show(self.folder, choices)
        for field in (self.since, self.until):
            _show(field, self._days or limit.since or limit.until)
        _show(self._lift, limit)
        _show(self, choices or self._days or limit)

    def _survey(self, pool: Images) -> None:
        self._pool = pool
        several = len(np.unique(pool.folders_at(np.arange(len(pool)))[0])) > 1
        self._folders = folder_names(pool) if several else []
        times = Timeline(pool).times()
        days = np.unique(times[~np.isnat(times)].astype("datetime64[D]"))
        self._days = [str(days[0]), str(days[-1])] if len(days) > 1 else []

    def _limit(self) -> None:
        self.search.limit(self.folder.value, self.since.value.strip(), self.until.value.strip())
        self._on_change()

    def _lift_limit(self) -> None:
        self.search.limit()
        self._on_change()
