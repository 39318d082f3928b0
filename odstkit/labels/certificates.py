"""Certificates: each names a frozen ranking of pictures, and how many of them random answers have shown to be pure.

One is stored in its result's folder as two files. The .npz holds the ranking, and never changes. The .json holds the
test's plan, and the ranks that were drawn. The answers are in the label store, so undoing them undoes what they showed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from odstkit.data import Images
from odstkit.errors import Damaged
from odstkit.labels.answers import Answer
from odstkit.labels.verdict import Verdict, counting, verdict
from odstkit.stages.certificate import Plan, PurityTest
from odstkit.storage.files import check_format, digest, read_arrays, read_json, write_json

FORMAT = 1
FOLDER = "certificates"
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Record:
    """The content of a certificate's .json."""

    plan: Plan
    proposed: int
    """How many of the ranking's images the model had selected."""
    classes: tuple[str, ...]
    """The classes that it is about, by the names that they had. The ranking's labels count in these."""
    tokens: dict[int, str]
    """Those names by the classes' lasting identities, if they have any."""
    began: str
    opened: float
    """When a person last asked for it. The latest takes the place of one for another purity."""
    drawn: tuple[int, ...] = ()
    lost: tuple[int, ...] = ()
    """The drawn ranks whose pictures had left the pool. They count as wrong."""
    cuts: dict[str, int] = field(default_factory=dict)
    """The test's outcome, by a digest of the answers. So it stands where a later version would draw otherwise."""


RECORDS = TypeAdapter(Record)


class Answers:
    """A label store's answers by picture, under the classes that are sought now."""

    def __init__(self, history: list[Answer], classes: tuple[str, ...]) -> None:
        self.classes, self._by_key = classes, dict[int, list[Answer]]()
        for answer in history:
            for key in {answer.key, answer.label.hash}:
                self._by_key.setdefault(key, []).append(answer)

    def keys(self) -> np.ndarray:
        return np.array(list(self._by_key), np.uint64)

    def verdict(self, key: int) -> Verdict:
        return verdict(self._by_key.get(key, []), self.classes)

    def judged(self, key: int, name: str) -> bool | None:
        """Whether an audit confirmed the picture as this class, and nobody has denied it since. None if none asked."""
        audits = [answer for answer in self._by_key.get(key, ()) if answer.label.drawn == "audit"]
        audits = [each for each in counting(audits, frozenset(self.classes)) if name in (each.about or [name])]
        if not audits:
            return None
        return name in verdict(audits, self.classes).names and name in self.verdict(key).names


@dataclass(frozen=True, eq=False)
class Certificate:
    """A stored certificate, with the answers as they were when it was read."""

    file: Path
    record: Record
    names: tuple[str, ...]
    """The present names of the record's classes."""
    answers: Answers
    attempt: int = 1
    """One more than the number of audits of these classes that failed just before it."""

    @cached_property
    def _ranking(self) -> dict[str, np.ndarray]:
        return read_arrays(self.file.with_suffix(".npz"))

    @property
    def pictures(self) -> np.ndarray:
        """The picture key at each rank."""
        return self._ranking["pictures"]

    def name_at(self, rank: int) -> str:
        return self.names[self._ranking["labels"][rank]]

    def labels(self, classes: tuple[str, ...]) -> np.ndarray:
        """The label at each rank, as a number among `classes`."""
        return np.array([classes.index(name) for name in self.names])[self._ranking["labels"]]

    @property
    def purity(self) -> float:
        return self.record.plan.purity

    @property
    def confidence(self) -> float:
        """Each attempt may succeed wrongly, so their chances of that add up."""
        return max(0.0, 1 - self.attempt * (1 - self.record.plan.confidence))

    @cached_property
    def judged(self) -> dict[int, bool]:
        """For each drawn rank that has its answer: whether the picture is of its class."""
        found = {rank: self.answers.judged(int(self.pictures[rank]), self.name_at(rank)) for rank in self.record.drawn}
        answered = {rank: is_right for rank, is_right in found.items() if is_right is not None}
        return answered | dict.fromkeys(self.record.lost, False)

    @cached_property
    def test(self) -> PurityTest:
        return PurityTest(self.record.plan, self.judged)

    @cached_property
    def answers_key(self) -> str:
        return digest(sorted(self.judged.items()))

    @property
    def cut(self) -> int:
        """The ranks below this are certified, apart from the drawn ones."""
        saved = self.record.cuts.get(self.answers_key)
        return self.test.cut if saved is None else saved

    @cached_property
    def ranks(self) -> np.ndarray:
        """The ranks that it certifies."""
        return np.setdiff1d(np.arange(self.cut), list(self.judged)).astype(np.int64)

    def rows_in(self, pool: Images) -> np.ndarray:
        """The pool's row for each rank, or -1. Copies of a picture are matched in order: a new one has no rank."""
        rows = pool.find(self.pictures)
        keys = pool.pictures_at(rows)
        keys = np.where(np.isin(keys, self.pictures), keys, pool.hashes_at(rows))
        places = _numbered(keys).get_indexer(_numbered(self.pictures))
        return np.append(rows, -1)[places]

    def since(self) -> tuple[int, int]:
        """How many of the certified images people have since confirmed, and how many they have found wrong."""
        confirmed = wrong = 0
        for rank in self.ranks[np.isin(self.pictures[self.ranks], self.answers.keys())].tolist():
            said, name = self.answers.verdict(int(self.pictures[rank])), self.name_at(rank)
            confirmed += name in said.names
            wrong += name not in said.names and (name in said.barred or bool(said.names))
        return confirmed, wrong

    def covers(self, other: Certificate) -> bool:
        return set(self.names) >= set(other.names)

    def overlaps(self, names: tuple[str, ...]) -> bool:
        return not set(self.names).isdisjoint(names)

    def claim(self) -> str:
        """What it guarantees, as sentences."""
        which = f" of {self.names[0]}" if len(set(self.names)) == 1 else ""
        attempt = f" It was attempt {self.attempt}, which lowers the confidence." * (self.attempt > 1)
        alone = f" Of the unseen alone, at least {200 * self.purity - 100:g}% are right." * (self.purity > 0.5)
        confirmed = sum(is_right for rank, is_right in self.judged.items() if rank < self.cut)
        return (
            f"With {self.confidence:.0%} confidence, at least {100 * self.purity:g}% of the "
            f"{len(self.ranks) + confirmed:,} images{which} in the certificate of {self.record.began} are right. "
            f"It names {confirmed:,} that its audit confirmed, and {len(self.ranks):,} unseen.{alone}{attempt}"
        )

    def __str__(self) -> str:
        right, count = sum(self.judged.values()), len(self.judged)
        if not len(self.ranks):
            return (
                f"An audit for {100 * self.purity:g}% purity has {count:,} answers, of which {right:,} were right, "
                "and certifies no image so far."
            )
        confirmed, wrong = self.since()
        later = f" A person has since confirmed {confirmed:,} of the unseen, and found {wrong:,} wrong."
        return f"{self.claim()} That rests on {count:,} answers about random draws.{later * bool(confirmed or wrong)}"

    def saved(self, drawn: Sequence[int] = (), lost: Sequence[int] = (), opened: float = 0) -> Certificate:
        """Add its cut and these draws to the stored record, whoever else has added some. Returns it with them."""
        with FileLock(self.file.with_name(".lock")):
            record = _read(self.file) if self.file.exists() else self.record
            record = replace(
                record,
                drawn=tuple(dict.fromkeys([*record.drawn, *drawn])),
                lost=tuple(dict.fromkeys([*record.lost, *lost])),
                cuts=record.cuts | {self.answers_key: self.cut},
                opened=max(opened, record.opened),
            )
            write_json(self.file, {"format": FORMAT} | asdict(record))
        return replace(self, record=record)


def _numbered(keys: np.ndarray) -> pd.MultiIndex:
    """Each key with the number of equal ones before it."""
    return pd.MultiIndex.from_arrays([keys, pd.Series(keys).groupby(keys).cumcount()])


def _read(file: Path) -> Record:
    saved = read_json(file)
    try:
        check_format(file, saved.pop("format"), FORMAT)
        return RECORDS.validate_python(saved)
    except (AttributeError, KeyError, TypeError, ValidationError):
        raise Damaged(file) from None


def _present_names(record: Record, classes: tuple[str, ...], tokens: Mapping[int, str | None]) -> tuple[str, ...]:
    """Renaming or merging classes leaves a certificate true. Removing or splitting one does not, and gives ()."""
    names = []
    for old in record.classes:
        now = {tokens.get(token) for token, name in record.tokens.items() if name == old} or {old}
        if len(now) > 1 or not now <= set(classes):
            return ()
        names.append(str(now.pop()))
    return tuple(names)


def read_certificates(folder: Path, answers: Answers, tokens: Mapping[int, str | None]) -> list[Certificate]:
    """The certificates of the result in `folder` that are about its present classes, the last opened last."""
    found: list[Certificate] = []
    for file in sorted(folder.glob(f"{FOLDER}/[!.]*.json")):  # A file's name begins with the time when it was made.
        record = _read(file)
        names = _present_names(record, answers.classes, tokens)
        before = [each for each in found if each.judged and each.overlaps(names)]
        failed = list(takewhile(lambda each: not each.cut, reversed(before)))
        if names:
            found.append(Certificate(file, record, names, answers, len(failed) + 1))
    return sorted(found, key=lambda each: each.record.opened)


def in_force(certificates: list[Certificate]) -> list[Certificate]:
    """The ones that certify images, unless a later one for another purity has taken their place."""
    passed = [each for each in certificates if len(each.ranks)]
    return [
        each
        for place, each in enumerate(passed)
        if not any(later.covers(each) and later.purity != each.purity for later in passed[place + 1 :])
    ]
