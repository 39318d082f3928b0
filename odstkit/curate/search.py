"""The public `Search`. It shows the present state of its folder and its answers, whoever has changed them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import pandas as pd

from odstkit.curate import exchange, paging
from odstkit.curate.classes import Classes, class_name
from odstkit.curate.event_answers import with_whole_events
from odstkit.curate.examples import read_examples, warn_of_unused_boxes
from odstkit.curate.folder import Record, SearchFolder, SearchLabels, Unwritable, is_search
from odstkit.curate.inputs import SearchInputs
from odstkit.curate.paging import Mode, Offer
from odstkit.curate.scope import Folders, Limit
from odstkit.curate.settings import Settings
from odstkit.curate.source import growth
from odstkit.curate.start import confirm_examples, read_texts
from odstkit.curate.state import SearchState
from odstkit.data import Images, Task
from odstkit.data.limits import When
from odstkit.errors import OdstError, unknown
from odstkit.labels import Answer, Box, LabelStore, Shown
from odstkit.labels.audit import Audit
from odstkit.labels.history import HistoryReader
from odstkit.labels.sampling import RandomDraws, disputed_rows
from odstkit.progress import say
from odstkit.result import Growth, Result
from odstkit.runs.run import Run

LARGEST_PAGE = 1000


class Offered(NamedTuple):
    shown: Shown
    proposal: str | None
    size: np.ndarray
    """The upright photo's width and height."""
    row: int


class Search:
    """Start one with `odstkit.find`. Ask for a `page`, `answer` it, and go on until `progress` says done."""

    def __init__(self, folder: SearchFolder, inputs: SearchInputs | None = None, wait: bool = True) -> None:
        self.folder, self.path, self.labels = folder, folder.path, SearchLabels(folder)
        self._state: tuple[Record, list[Answer], SearchState] | None = None
        """The latest state, with the record and the answers that it was made from."""
        self._actions: list[int | None] = []
        """For undo: the label store's actions, and None for a change of the classes."""
        self._offered: dict[str, Offered] = {}
        """The images on pages that are not answered yet."""
        self._random_page: set[str] = set()
        self._load(inputs, wait)

    @classmethod
    def open(cls, folder: str | Path | Run, *, wait: bool = True) -> Search:
        """A search from its folder, or a run as a search. Photos that are new in the pool join it.

        It embeds what is missing first. Without `wait`, or if another process is at that already, the search begins
        with the images that are ready, and takes in the others as they come.
        """
        if isinstance(folder, Run) or (exchange.is_run(folder) and not is_search(folder)):
            return cls(*exchange.search_of(Run.of(folder), None, {}), wait)
        return cls(SearchFolder(folder), None, wait)

    @classmethod
    def of(cls, search: SearchLike) -> Search:
        return search if isinstance(search, Search) else cls.open(search)

    def __reduce__(self) -> tuple[Any, ...]:
        return Search.open, (self.path,)

    def __repr__(self) -> str:
        state = self.state
        counts = f"{len(state.feedback.confirmed_as[0]):,} confirmed in {state.answered:,} answers"
        return f"<Search for {', '.join(self.classes)} among {len(self.pool):,} images: {counts}, in {self.path}>"

    # Keeping up with the folder, the pool and the answers

    def _load(self, inputs: SearchInputs | None, wait: bool) -> None:
        self.record = self.folder.record()
        self.inputs = inputs or SearchInputs(self.path, self.record)
        self.growth = growth(self.path, self.record, self.pool)
        """How the pool had changed when it was last read."""
        if inputs is None:
            for note in self.pool.notes if self.growth.added != 0 else ():
                say(note)
            answers = len(self.labels.history())
            if self.inputs.updated_record(self.record, answers, self.growth) != self.record:
                with suppress(Unwritable):  # It can still be looked at, and exported to another disk.
                    self.record = self.folder.edit(
                        lambda record: self.inputs.updated_record(record, answers, self.growth)
                    )
        with suppress(OdstError):  # The label store may be read-only too.
            self.store().claim()
        self._history = HistoryReader()
        self.inputs.embed(wait)
        self._match_words()

    def _match_words(self) -> None:
        """Match the words of the classes that have no image yet. A missing text model gives only a warning."""
        classes = self.record.classes
        answered = {label.name for label in self.labels.labels() if label.answer == "relevant"}
        bare = {name for name in classes.names if not classes.examples_of(name)} - answered
        try:
            self.inputs.match(words for name in sorted(bare) for words in classes.words(name))
        except OdstError as error:
            say(f"Warning: {error}")
        self._state = None

    def grow(self, *, wait: bool = True) -> int:
        """Read the pool again, embed the new photos alone, and say how many those are. All answers stay."""
        before = self.pool
        self._load(None, wait)
        self.growth = Growth.between(before, self.pool)
        return self.growth.added or 0

    @property
    def state(self) -> SearchState:
        """The heads, scores and progress. They are computed again when the classes, answers or embeddings change."""
        record = self.folder.record()
        if (record.settings, record.state) != (self.record.settings, self.record.state):
            self._load(None, wait=False)
        elif record != self.record:
            self.record = record
        record, pool, history = self.record, self.inputs.pool(), self._history.read(self.store())
        made_from, answers, earlier = self._state or (None, None, None)
        if earlier and (made_from != record or earlier.pool is not pool):
            earlier = None
        if earlier and answers is history:
            return earlier
        seeds = earlier.seeds if earlier else self.inputs.seeds(record.classes, pool)
        scope = self.inputs.scope(record.limit)
        state = SearchState(pool, seeds, history, record.settings.purity, record.grown_at, earlier, scope)
        self._state = record, history, state
        return state

    def store(self) -> LabelStore:
        """The label store under the classes that this object last showed, which its answers are about."""
        return LabelStore(self.labels.path, self.record.classes.project(self.record.name, self.pool))

    # What it is

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def classes(self) -> tuple[str, ...]:
        return self.folder.record().classes.names

    @property
    def settings(self) -> Settings:
        return self.inputs.settings

    @property
    def pool(self) -> Images:
        return self.inputs.images

    @property
    def progress(self) -> pd.DataFrame:
        """By class: confirmed, selected, left, left_low, left_high, done, answers, status, and what is known exactly.

        That is since_last_find; stretch_at_most, a bound on the finds among the next `stretch` images of the ranking;
        and doubts, the answers that are to be asked for again.

        confirmed and selected count images, and confirmed_events and selected_events their events. The other columns
        count events, within the limit.
        """
        return self.state.progress()

    @property
    def scores(self) -> pd.DataFrame:
        """For the whole pool: id, label, probability, confirmed_as, selected_as and rejected."""
        return self.result().table()

    # Asking and answering

    def page(
        self, name: str | None = None, size: int = 20, *, mode: Mode = "collect", like: str | None = None
    ) -> pd.DataFrame:
        """The next images to answer: id, label (the proposal), probability, row, box. Without a `name`, of any class.

        x0, y0, x1 and y1 say where the class seems to be, in the upright photo's pixels. Without regions they are NaN.
        A page has one frame of a burst or a clip: `event` numbers it, and `frames` says how many it has.

        `mode` is "collect" for the likeliest, "teach" for those near the cut, "check" for random draws from the next
        stretch of the ranking, "random" for draws from the whole pool, "confirmed" to look those over, "doubts" for
        the likeliest slips, or "conflicts" for those on which two people disagree. With `like`, an id, they are the
        images most like that one instead. The first two modes also offer doubted answers again, and may give a short
        page when nothing else stands between a class and its end.
        """
        if not 1 <= size <= LARGEST_PAGE:
            raise OdstError(f"A page holds from 1 to {LARGEST_PAGE:,} images, not {size}.")
        if mode not in get_args(Mode):
            raise unknown("mode", mode, get_args(Mode))
        state = self.state
        offers = self._offers(state, name, size, mode, like)
        relabel = name is None and mode not in ("check", "confirmed", "conflicts")
        rows, labels, chances = paging.arranged(state, offers, relabel, sort=not like and mode != "random")
        page = self._table(state, rows, labels, chances)
        self._random_page = set(page["id"]) if mode == "random" and not like else set()
        proposals = [None] * len(page) if self._random_page else list(page["label"])
        self._offered |= self._as_offered(rows, proposals)
        return page

    def frames(self, id: str, name: str | None = None) -> pd.DataFrame:
        """A page of all the frames of this image's event, in order of time.

        They are proposed as the class `name`, or else as the one that the image was offered as or is likeliest of.
        """
        state, [row] = self.state, self._rows([id])
        if name is None and id in self._offered and self._offered[id].proposal in state.classes:
            name = self._offered[id].proposal
        label = paging.class_of(state, row) if name is None else self.record.classes.number(name)
        offers = [Offer(frame, label) for frame in state.scope.frames(np.array([row])).tolist()]
        rows, labels, chances = paging.arranged(state, offers, relabel=False, sort=False)
        self._offered |= self._as_offered(rows, [state.classes[label]] * len(rows))
        return self._table(state, rows, labels, chances)

    def _table(self, state: SearchState, rows: np.ndarray, labels: np.ndarray, chances: np.ndarray) -> pd.DataFrame:
        names, events = [state.classes[label] for label in labels], state.scope.events[rows]
        page = pd.DataFrame({"id": self.pool.ids_at(rows), "label": names, "probability": chances, "row": rows})
        page[list(Box._fields)] = state.boxes(rows, labels) * np.tile(self.pool.sizes_at(rows), 2)
        return page.assign(event=events, frames=state.scope.sizes[events])

    def _as_offered(self, rows: np.ndarray, proposals: Sequence[str | None]) -> dict[str, Offered]:
        found = map(Offered, Shown.of(self.pool, rows), proposals, self.pool.sizes_at(rows), rows.tolist())
        return {each.shown.id: each for each in found}

    def doubts(self, size: int = 20, name: str | None = None) -> pd.DataFrame:
        """A page of the answers that are most likely slips. Nothing on it says what was answered before."""
        return self.page(name, size, mode="doubts")

    def _offers(self, state: SearchState, name: str | None, size: int, mode: Mode, like: str | None) -> list[Offer]:
        named = None if name is None else self.record.classes.number(name)
        if like is not None:
            return paging.more_like(state, named, self._rows([like])[0], size)
        if mode == "random":
            rows = RandomDraws(self.pool, self.store()).next(size)
            labels = state.log_odds(rows).argmax(axis=0) if named is None else [named] * len(rows)
            return list(map(Offer, rows.tolist(), labels))
        if mode == "conflicts":
            found = disputed_rows(self.store(), self.pool).items()
            offers = [Offer(row, state.classes.index(conflict.label)) for row, conflict in found]
            return [offer for offer in offers if named in (None, offer.label)][:size]
        return paging.offers(state, named, size, mode)

    def _rows(self, ids: Iterable[str]) -> list[int]:
        wanted = dict.fromkeys(ids)
        offered = [self._offered[id].row for id in wanted if id in self._offered]
        offered = [row for row in offered if row < len(self.pool)]
        rows = dict(zip(self.pool.ids_at(np.array(offered, np.int64)), offered, strict=True))
        if wanted.keys() - rows.keys():  # Reading every id is slow.
            rows = {id: row for row, id in enumerate(self.pool.ids) if id in wanted}
        absent = [id for id in wanted if id not in rows]
        if absent:
            [usual] = self.pool.ids_at(np.array([0]))
            raise OdstError(
                f"The pool has no image with the id {absent[0]!r}, so nothing was saved. Ids look like {usual!r}."
            )
        return [rows[id] for id in wanted]

    def answer(
        self,
        answers: Mapping[str, str | Sequence[str] | None],
        boxes: Mapping[str, Any] | None = None,
        *,
        whole_events: bool = False,
    ) -> None:
        """Save each image's class, a list of its classes, or None for none of those now sought. All are saved, or none.

        Answers add up: naming a class takes back no other, apart from the one that the image was proposed as.

        `boxes` says where a confirmed class is: by id, (x0, y0, x1, y1) or a click (x, y), in the upright photo's
        pixels. For an image of several classes it is `{name: box}`.

        With `whole_events`, each answer also goes to the other frames of the image's burst or clip, apart from those
        that were answered alone. The class learns from the frame that is named, so name one that shows it.
        """
        given, boxes = {id: _as_names(names) for id, names in answers.items()}, boxes or {}
        unconfirmed = [id for id in boxes if not given.get(id)]
        if unconfirmed:
            raise OdstError(
                f"{unconfirmed[0]} has a box but is not confirmed, so nothing was saved. Give its class too."
            )
        if any(name not in self.record.classes.names for names in given.values() for name in names):
            self.record = replace(self.record, classes=self.folder.record().classes)
        classes, offered = self.record.classes, dict(self._offered)
        only_class = classes.names[0] if len(classes.names) == 1 else None
        others = np.array(self._rows(id for id in given if id not in offered), np.int64)
        offered |= self._as_offered(others, [only_class] * len(others))
        # Only a whole page is a fair sample.
        random = self._random_page if self._random_page <= given.keys() else set()
        saved: list[Answer] = []
        for id, names in given.items():
            shown, proposal, *_ = offered[id]
            drawn = "random" if id in random else "review"
            proposal = proposal if proposal in classes.names else None
            if names:
                names = [classes.names[classes.number(name)] for name in names]
                places = _places(boxes[id], names, classes, offered[id]) if id in boxes else None
                saved += shown.confirmed(drawn, names, proposal, boxes=places)
            else:  # The proposal is saved too, so that each class knows how much looking it has had.
                saved.append(shown.answer(drawn, "ood", proposal))
        if whole_events:
            saved = self.with_events(saved, given)
        if saved:
            self._actions.append(self.store().add(saved))
        self._offered = {id: offer for id, offer in self._offered.items() if id not in given}

    def with_events(self, answers: Sequence[Answer], ids: Collection[str]) -> list[Answer]:
        """Unsaved answers, followed by what those about these `ids` say of the frames of their events."""
        scope, rows = self.inputs.scope(self.record.limit), dict(zip(dict.fromkeys(ids), self._rows(ids), strict=True))
        return with_whole_events(answers, rows, scope, self.pool, self.store(), self.record.classes.names)

    def undo(self) -> None:
        """Take back the last `answer` or change of the classes that was made through this object."""
        if not self._actions:
            raise OdstError("Nothing is left to undo. To correct an earlier answer, answer that image again.")
        if self._actions[-1] is None:
            self.undo_class_change()
        else:
            self.labels.undo(self._actions[-1])
            self._actions.pop()

    # Changing what is sought

    def limit(self, folders: Folders = None, since: When = None, until: When = None) -> None:
        """Seek only in or below these folders of the pool, and between these dates. Without arguments, seek anywhere.

        Pages, proposed images, new audits, what is left and `done` are then about that part. The heads still learn from
        every answer, and an export still holds every confirmed or certified image.
        """
        limit, answers = Limit.of(folders, since, until), len(self.labels.history())
        limit.mask(self.pool)
        edited = self.folder.edit(lambda record: record.with_limit(limit, answers))
        self.record = replace(self.record, limit=edited.limit)

    def add(self, name: str, *, like: Any = None, text: str | None = None) -> None:
        """Seek one more class, from example photos, from words, or from the images that are marked as it later.

        A class that is already sought gets these examples or words as well. A photo may come with a box, as in `find`.
        """
        name = class_name(name)
        examples = read_examples(None if like is None else {name: like}, self.inputs.framing)
        texts = read_texts(None if text is None else {name: text})
        hashes = [content for each in examples.values() for content in each.hashes]
        boxes = tuple(box for each in examples.values() for box in each.boxes)
        warn_of_unused_boxes(examples, self.inputs.embedder.backbone)
        before = self.folder.record().classes
        before.added(name, hashes, texts.get(name), boxes)  # A mistake shows before any slow work.
        self.inputs.match(texts.values())
        for images, _ in examples.values():
            self.inputs.examples.keep(images)
        self._change(lambda classes: classes.added(name, hashes, texts.get(name), boxes))
        confirm_examples(self.store(), self.record.classes, examples, known=before.examples)

    def rename(self, name: str, new: str) -> None:
        self._change(lambda classes: classes.renamed(name, class_name(new)))

    def merge(self, name: str, into: str) -> None:
        """The class `name` becomes a part of `into`, with its examples and answers."""
        self._change(lambda classes: classes.merged(name, into))

    def remove(self, name: str) -> None:
        """Stop seeking a class. Its answers stay in the store, and count again if it is added again."""
        self._change(lambda classes: classes.without(name))

    def undo_class_change(self) -> str:
        """Take back the last adding, renaming, merging or removing, whenever that was. Says which it was."""
        changes = self.folder.record().classes.changes
        self._change(Classes.undone)
        if None in self._actions:
            del self._actions[-1 - self._actions[::-1].index(None)]
        return changes[-1].what

    def _change(self, change: Callable[[Classes], Classes]) -> None:
        count = len(self.folder.record().classes.changes)
        edited = self.folder.edit(lambda record: replace(record, classes=change(record.classes)))
        self.record, self._state = replace(self.record, classes=edited.classes), None
        self._actions += [None] * (len(edited.classes.changes) - count)
        self.store().claim()

    # Going on from it

    def certify(self, purity: float | None = None, name: str | None = None, *, again: bool = False) -> Audit:
        """Begin or go on with an audit. See `Result.certify`."""
        return self.result().certify(purity, name, again=again)

    def result(self, round: int | None = None) -> Result:
        """The search as it is now, in the form that a run has too."""
        return Result.of(self, round)

    def as_task(self, **options: Any) -> Task:
        """A task whose labelled set is the examples and the confirmed images. `odstkit.run(search)` trains on it."""
        return exchange.task_of(self.inputs, self.state, self.record.name, options)


def _places(given: Any, names: list[str], classes: Classes, image: Offered) -> dict[str, Box]:
    """An image's boxes by class, from `{name: box}`, or from one box for its only class or its proposed one."""
    id = image.shown.id
    if not isinstance(given, Mapping):
        if len(names) > 1 and image.proposal not in names:
            raise OdstError(f"{id} is of several classes, so nothing was saved. Give its boxes as {{name: box}}.")
        given = {image.proposal if len(names) > 1 else names[0]: given}
    found = {classes.names[classes.number(name)]: Box.of(box, id, image.size) for name, box in given.items()}
    others = sorted(found.keys() - names)
    if others:
        raise OdstError(f"{id} has a box for {others[0]!r} but is not confirmed as that, so nothing was saved.")
    return found


def _as_names(given: Any) -> list[Any]:
    if isinstance(given, list | tuple | set | np.ndarray):
        return list(dict.fromkeys(given))
    return [] if pd.isna(given) else [given]


SearchLike = Search | str | Path
"""A search, or its folder."""
