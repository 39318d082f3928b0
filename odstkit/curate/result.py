"""A search at one moment, as a `Result`."""

from __future__ import annotations

import json
from dataclasses import asdict, replace
from datetime import date
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.special import expit

from odstkit.curate.classifier import SearchClassifier
from odstkit.curate.folder import is_search
from odstkit.curate.search import Search
from odstkit.data import Images
from odstkit.errors import OdstError
from odstkit.remedies import command
from odstkit.result import Accept, Description, Growth, Result
from odstkit.runs.folder import versions
from odstkit.stages import PoolScores, Selection

ASSUMPTION = (
    "What is left, and “done”, are forecasts from how the finds rank. In simulated searches they held about nine times "
    "in ten or more. A kind of image that the encoder cannot see is not counted."
)
LOG_ODDS = np.linspace(-20, 20, 801)
CURVE = np.stack([LOG_ODDS, expit(LOG_ODDS)])
"""A search's scores are log-odds, so this curve turns them into chances."""


def range_text(low: int, high: int) -> str:
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


class SearchResult(Result):
    kind = "search"

    def __init__(self, search: Search, just_opened: bool = False) -> None:
        self.search, self.state, self._just_opened = search, search.state, just_opened
        self.inputs, self.sought = search.inputs, search.record.classes
        self.path, self.name, self.classes = search.path, search.name, self.state.classes
        self.pool, self.framing = self.inputs.images, self.inputs.framing
        self.purity = self.inputs.settings.purity
        self.labels, self.answers = search.store(), self.state.feedback
        self.limit, scope = search.record.limit, self.state.scope
        self.inside = scope.inside if scope.limited else None

    @classmethod
    def open(cls, given: object, round: int | None) -> SearchResult | None:
        if not isinstance(given, Search) and not is_search(given):
            return None
        if round is not None:
            raise OdstError("Only a run has rounds. Leave the round out for a search.")
        return cls(given) if isinstance(given, Search) else cls(Search.open(str(given)), just_opened=True)

    @property
    def engine(self) -> Search:
        return self.search

    def result(self, round: int | None = None) -> Result:
        return Result.of(self.search, round)

    @cached_property
    def labelled(self) -> Images:  # type: ignore[override]
        examples = self.sought.examples
        labels = np.array([self.classes.index(name) for name in examples.values()], np.int32)
        return replace(self.inputs.examples.images(list(examples)), labels=labels, classes=self.classes)

    @cached_property
    def selection(self) -> Selection:  # type: ignore[override]
        """Flagged images are a part of it, as in a run, so that a gallery can take their flags back."""
        own, verdicts = self.state.selection, self.answers.verdicts
        flagged = [(row, self.classes.index(name)) for row, each in verdicts.items() for name in each.mistaken_for]
        rows, labels = np.array(flagged, np.int64).reshape(-1, 2).T
        scores = self.state.log_odds(rows)[labels, np.arange(len(rows))]
        return replace(own.plus(rows, labels, scores), curve=CURVE)

    def scores(self, rows: np.ndarray) -> PoolScores:
        log_odds = self.state.log_odds(rows)
        best = log_odds.max(axis=0)
        return PoolScores(np.where(self.state.pool.embedded[rows], log_odds.argmax(axis=0), -1), best, expit(best))

    def model_boxes(self, rows: np.ndarray, labels: np.ndarray, clicks: np.ndarray) -> np.ndarray:
        return self.state.boxes(rows, labels)

    def check_scored(self) -> None:
        pool = self.state.pool
        if not pool.complete:
            raise OdstError(
                f"Only {pool.count:,} of the pool's {len(pool):,} images are embedded so far. Wait for the rest, "
                f"or embed them with {command('grow', self.path)}."
            )

    def classifier(self, accept: Accept, embeddings: str | Path | None) -> SearchClassifier:
        return SearchClassifier(self.inputs, self.state, accept, embeddings)

    def grow(self) -> Growth:
        if not self._just_opened:  # Opening a search takes in new photos too.
            self.search.grow()
        self._just_opened = False
        return self.search.growth

    def sources(self) -> list[Path]:
        return self.search.folder.sources()

    def move_command(self) -> str:
        return command("find", "POOL", out=self.path)

    @property
    def class_tokens(self) -> dict[int, str | None]:
        return self.sought.tokens

    def describe(self) -> Description:
        state, curated = self.state, self.curated.selection
        unseen = self._unseen_events(curated)
        expected = np.bincount(unseen.label, unseen.chance, len(self.classes))
        missed = [
            (max(0, each.left.low - count), max(0, round(each.left.high - right))) if each.left else None
            for each, count, right in zip(state.class_progress, unseen.counts.tolist(), expected, strict=True)
        ]
        events = {"Events": [f"{count:,}" for count in state.events_by_class(curated)]}
        return Description(
            title=f"Search for {', '.join(self.classes)}",
            subtitle=f"{self.name}, on {date.today():%d %B %Y}",
            outcome={"Likely missed": self._missed(missed), "Looking": self._looking()},
            by_class=(events if state.scope.has_bursts else {})
            | {
                "Likely missed": [range_text(*counts) if counts else "cannot tell" for counts in missed],
                "Status": [each.status for each in state.class_progress],
            },
            class_note=ASSUMPTION,
            method=self._method(),
            facts={
                "method": "search",
                "settings": asdict(self.inputs.settings.without_paths()),
                "limit": asdict(self.limit) if self.limit else None,
                "progress": json.loads(state.progress().reset_index().to_json(orient="records")),
                "versions": versions(),
            },
        )

    def found(self) -> str:
        scope, sentences = self.state.scope, [super().found()]
        if scope.has_bursts:
            sentences.append(
                f"They are in {scope.count(self.curated.selection.index):,} of {len(scope.sizes):,} events."
            )
        if self.limit:
            sentences.append(
                f"The search is limited to the {scope.inside.sum():,} images {self.limit}. Outside those, the model "
                "proposes none, and the confirmed and certified ones stay."
            )
        return " ".join(sentences)

    def _unseen_events(self, curated: Selection) -> Selection:
        """The likeliest curated image of each event within the limit that nobody has confirmed as its class."""
        scope, order = self.state.scope, np.argsort(-curated.score, kind="stable")
        keys = scope.events[curated.index] * len(self.classes) + curated.label
        best = np.sort(order[np.unique(keys[order], return_index=True)[1]])
        return curated.subset(best[np.isfinite(curated.score[best]) & scope.inside[curated.index[best]]])

    def _missed(self, by_class: list[tuple[int, int] | None]) -> str:
        unknown = [name for name, counts in zip(self.classes, by_class, strict=True) if not counts]
        if unknown:
            return f"The answers so far cannot tell, for {', '.join(unknown)}."
        total = range_text(*np.sum([counts for counts in by_class if counts], axis=0))
        return (
            f"{total}{' events' * self.state.scope.has_bursts}{' within the limit' * bool(self.limit)}, by a forecast."
        )

    def _looking(self) -> str:
        answered = self.state.answered
        undone = [name for name, each in zip(self.classes, self.state.class_progress, strict=True) if not each.done]
        advice = f"may still pay for {', '.join(undone)}" if undone else "is unlikely to pay"
        return (
            f"{answered:,} images were looked at, {answered / len(self.pool):.1%} of the pool. More looking {advice}."
        )

    def _method(self) -> list[str]:
        inputs, settings = self.inputs, self.inputs.settings.without_paths()
        skipped = f" Files skipped: {len(self.pool.skipped):,}." if self.pool.skipped else ""
        lines = [f"The pool: {inputs.source.name if inputs.source else 'images given by a program'}.{skipped}"]
        for part in self.sought.sought:
            earlier = f", at first called {part.given}," if part.given not in (None, part.name) else ""
            photos = f"{len(part.examples) or 'no'} example photo{'' if len(part.examples) == 1 else 's'}"
            words = f" and the words “{part.words}”" if part.words else ""
            lines.append(f"{part.name}{earlier} was given {photos}{words}.")
        if self.state.scope.has_bursts:
            lines.append(
                f"An event is a stretch of a video, or a burst with no gap over {settings.event_gap:g} seconds. What "
                "is likely missed is counted in events."
            )
        size = inputs.embedder.backbone.framing(settings.image_size).size
        seen = "the whole frame" if settings.field_of_view == "frame" else "the centre of each image"
        return [
            *lines,
            f"The encoder: {settings.model} at {size} pixels, on {seen}.",
            f"The model aims for its proposed images to be {settings.purity:.0%} right. That is no guarantee.",
        ]
