"""An audit: a person answers random draws from a frozen ranking, and so earns a certificate for its best images."""

from __future__ import annotations

import time
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from odstkit.errors import OdstError, check_known
from odstkit.labels.answers import Answer, Shown
from odstkit.labels.certificates import (
    CONFIDENCE,
    FOLDER,
    Answers,
    Certificate,
    Record,
    in_force,
    read_certificates,
)
from odstkit.labels.feedback import Feedback
from odstkit.labels.fixed_audits import FixedAudit, fixed_audit
from odstkit.labels.store import LabelStore
from odstkit.labels.subject import Subject
from odstkit.stages import PoolScores, Selection
from odstkit.stages.certificate import PurityTest, make_plan
from odstkit.storage.files import digest, write_arrays

LARGEST_PAGE = 1000


class Audited(Subject, Protocol):
    """What an audit needs of a `Result`."""

    path: Path
    labels: LabelStore
    selection: Selection
    answers: Feedback
    purity: float
    inside: np.ndarray | None

    @property
    def class_tokens(self) -> Mapping[int, str | None]: ...
    def scores(self, rows: np.ndarray) -> PoolScores: ...
    def check_scored(self) -> None: ...
    def notify(self) -> None: ...


class Audit:
    """Get one from `certify`. Ask for a `page` and `answer` it until it is `finished`, or stop whenever you like."""

    def __init__(
        self,
        result: Audited,
        purity: float | None = None,
        name: str | None = None,
        *,
        size: int | None = None,
        again: bool = False,
    ) -> None:
        """Go on with the result's audit for this purity and class, or begin one. `Result.certify` has the arguments."""
        self.subject, self.size = result, size
        self.purity, self.names = _checked(result, purity, name, size)
        stored = self._stored()
        same = [each for each in stored if (set(each.names), each.purity) == (set(self.names), self.purity)]
        latest = max(same, key=lambda each: each.file.stem, default=None)
        if latest is None or again or not latest.judged:
            latest = self._begin(stored, same)
        self._file = latest.saved(opened=time.time()).file
        self._rows, self._labels = latest.rows_in(result.pool), latest.labels(result.classes)
        if latest.judged:  # It may have taken the place of a certificate for another purity.
            result.notify()

    @classmethod
    def draw(cls, run: Any, size: int | None = 100, *, simulated: bool = False) -> Audit | SimulatedAudit | FixedAudit:
        """The audit of a run or a search, for at most `size` answers. `simulated` answers from the pool's truth."""
        result = run.result()
        if simulated:
            return SimulatedAudit(result, size)
        fixed = None if (result.path / FOLDER).exists() else fixed_audit(result, result.path, result.labels)
        return fixed if fixed and size in (None, len(fixed.rows)) else cls(result, size=size)

    def _stored(self) -> list[Certificate]:
        result = self.subject
        return read_certificates(result.path, Answers(result.labels.history(), result.classes), result.class_tokens)

    def _begin(self, stored: list[Certificate], same: list[Certificate]) -> Certificate:
        """Freeze the present ranking of the images that have neither an answer nor a certificate like this one."""
        result = self.subject
        certified = [each.rows_in(result.pool)[each.ranks] for each in in_force(stored) if each in same]
        rows, labels, chances = _ranking(result, self.names, np.concatenate([np.empty(0, np.int64), *certified]))
        pictures = result.pool.pictures_at(rows)
        key = digest(pictures[:100].tolist(), self.names, self.purity)
        proposed = _proposed(result, rows)
        plan = make_plan(chances, proposed, self.purity, CONFIDENCE, int(key[:7], 16))
        for each in stored:
            if not each.judged and each.overlaps(self.names):
                if each in same and each.record.plan == plan and np.array_equal(each.pictures, pictures[: plan.size]):
                    return each
                each.file.unlink(missing_ok=True)  # Else a later audit's answers could pass for its own.
                each.file.with_suffix(".npz").unlink(missing_ok=True)
        tokens = {token: str(name) for token, name in result.class_tokens.items() if name in self.names}
        record = Record(plan, proposed, self.names, tokens, date.today().isoformat(), time.time())
        file = result.path / FOLDER / f"{time.time_ns()}-{key[:8]}.json"
        write_arrays(file.with_suffix(".npz"), {"pictures": pictures[: plan.size], "labels": labels[: plan.size]})
        return Certificate(file, record, self.names, Answers([], result.classes))

    @property
    def certificate(self) -> Certificate:
        """What the answers so far have earned."""
        for each in self._stored():
            if each.file == self._file:
                return each if each.answers_key in each.record.cuts else each.saved()
        raise OdstError("A newer audit has taken this one's place, or one of its classes has gone. Open it again.")

    def _is_finished(self, certificate: Certificate) -> bool:
        return certificate.test.finished or len(certificate.judged) >= (self.size or np.inf)

    @property
    def finished(self) -> bool:
        """Whether more answers are unlikely to pay, or `size` of them are given."""
        return self._is_finished(self.certificate)

    @property
    def certified(self) -> int:
        """How many images that nobody has looked at are certified."""
        return len(self.certificate.ranks)

    @property
    def answers(self) -> int:
        return len(self.certificate.judged)

    @property
    def answered(self) -> np.ndarray:
        """The pool rows that have been judged."""
        rows = self._rows[list(self.certificate.judged)]
        return rows[rows >= 0]

    def label_of(self, row: int) -> str:
        """The class that this pool row was frozen with."""
        return self.subject.classes[self._labels[np.argmax(self._rows == row)]]

    def page(self, size: int = 20) -> pd.DataFrame:
        """The next random draws, at most 20: id, label and row. It is empty once the audit is finished."""
        if not 1 <= size <= LARGEST_PAGE:
            raise OdstError(f"A page holds from 1 to {LARGEST_PAGE:,} images, not {size}.")
        certificate, ranks = self.certificate, list[int]()
        while not ranks and not self._is_finished(certificate):
            count = min(size, self.size - len(certificate.judged)) if self.size else size
            drawn = certificate.test.next_draws(count).tolist()
            certificate = certificate.saved(drawn=drawn, lost=[rank for rank in drawn if self._rows[rank] < 0])
            ranks = [rank for rank in drawn if rank not in certificate.judged]  # A copy may have had its answer.
        rows, names = self._rows[ranks], [certificate.name_at(rank) for rank in ranks]
        return pd.DataFrame({"id": self.subject.pool.ids_at(rows), "label": names, "row": rows})

    def answer(self, answers: Mapping[str, bool | None]) -> None:
        """Save whether each image is what its `label` says. None is "unsure", and counts as wrong."""
        certificate, pool = self.certificate, self.subject.pool
        ranks = [rank for rank in certificate.record.drawn if self._rows[rank] >= 0]
        drawn = {shown.id: (shown, rank) for shown, rank in zip(Shown.of(pool, self._rows[ranks]), ranks, strict=True)}
        saved: list[Answer] = []
        for id, is_right in answers.items():
            if id not in drawn:
                raise OdstError(f"This audit has not drawn {id!r}, so nothing was saved. Answer the ids of its `page`.")
            if not isinstance(is_right, bool | np.bool_ | None):
                raise OdstError(f"Answer True, False or None for {id!r}, not {is_right!r}. Nothing was saved.")
            shown, name = drawn[id][0], certificate.name_at(drawn[id][1])
            word = "unsure" if is_right is None else "relevant" if is_right else "ood"
            saved.append(shown.answer("audit", word, name)._replace(about=frozenset([name])))
        if saved:
            self.subject.labels.add(saved)
            self.certificate.saved()

    def result(self) -> pd.DataFrame | None:
        """The answers and the certified images, overall and by class. None until the audit is finished."""
        certificate = self.certificate
        if not self._is_finished(certificate):
            return None
        return _table(self.purity, certificate.cut, certificate.judged, self._labels, self.subject)

    def __str__(self) -> str:
        certificate = self.certificate
        if not certificate.record.plan.size:
            return "Every image has an answer or a certificate, so there is nothing to audit."
        if not (certificate.judged or certificate.record.proposed):
            return "The model proposes no image that lacks an answer, so an audit will likely certify none."
        so_far = str(certificate) if certificate.judged else "The audit has no answer yet."
        outlook = None if self._is_finished(certificate) else certificate.test.outlook()
        if outlook and outlook[1] > len(certificate.ranks):
            return f"{so_far} If about {outlook[0]:,} more go as expected, it will certify {outlook[1]:,} unseen."
        if not self._is_finished(certificate):
            return f"{so_far} More answers may certify more."
        if not certificate.test.finished:
            return f"{so_far} It has the {self.size:,} answers that were asked for. More may certify more."
        advice = "" if len(certificate.ranks) else " Teach the model with more answers first, or ask for less purity."
        return f"{so_far} More answers are unlikely to certify more.{advice}"

    __repr__ = __str__


class SimulatedAudit:
    """An audit that the pool's truth answers. Nothing of it is stored, so it changes no export."""

    def __init__(self, result: Audited, size: int | None) -> None:
        if result.truth is None:
            raise OdstError("A simulated audit needs the pool's true labels, which this task lacks. Use Auditor(run).")
        self.subject, (self.purity, names) = result, _checked(result, None, None, size)
        rows, self._labels, chances = _ranking(result, names, np.empty(0, np.int64))
        plan = make_plan(chances, _proposed(result, rows), self.purity, CONFIDENCE, 0, size)
        self._test, self._judged = PurityTest(plan, {}), dict[int, bool]()
        while not self._test.finished:
            ranks = self._test.next_draws(20)
            self._judged |= zip(
                ranks.tolist(), (result.truth[rows[ranks]] == self._labels[ranks]).tolist(), strict=True
            )
            self._test = PurityTest(plan, self._judged)
        self.answered, self.certified = rows[list(self._judged)], int(self.result()["certified"][0])

    def result(self) -> pd.DataFrame:
        return _table(self.purity, self._test.cut, self._judged, self._labels, self.subject)

    def __str__(self) -> str:
        return (
            f"Simulated audit: {len(self._judged):,} answers, of which {sum(self._judged.values()):,} were right, "
            f"would certify {self.certified:,} images at {100 * self.purity:g}% purity."
        )

    __repr__ = __str__


def _checked(
    result: Audited, purity: float | None, name: str | None, size: int | None
) -> tuple[float, tuple[str, ...]]:
    """The purity and the classes of an audit with these arguments."""
    purity = result.purity if purity is None else purity
    if not isinstance(purity, float) or not 0 < purity < 1:
        raise OdstError(f"A purity is a share between 0 and 1, such as 0.9, not {purity!r}.")
    if size is not None and size < 1:
        raise OdstError(f"An audit needs a size of at least 1, not {size}.")
    if name is not None:
        check_known("class", [str(name)], result.classes)
    result.check_scored()
    return float(purity), result.classes if name is None else (str(name),)


def _ranking(result: Audited, names: tuple[str, ...], left_out: np.ndarray) -> tuple[np.ndarray, ...]:
    """The unanswered rows of these classes, best first, their labels as numbers among `names`, and their chances."""
    scores = result.scores(np.arange(len(result.pool)))
    places = np.array([*(names.index(name) if name in names else -1 for name in result.classes), -1])
    labels = places[scores.label]
    labels[left_out[left_out >= 0]] = -1
    if result.inside is not None:
        labels[~result.inside] = -1
    for row, said in result.answers.verdicts.items():
        if said.names or said.unsure or result.classes[scores.label[row]] in said.barred:
            labels[row] = -1
    rows = np.flatnonzero(labels >= 0)
    rows = rows[np.argsort(-scores.score[rows], kind="stable")]
    return rows, labels[rows], scores.probability[rows]


def _proposed(result: Audited, rows: np.ndarray) -> int:
    return int(np.isin(result.selection.index, rows).sum())


def _table(purity: float, cut: int, judged: Mapping[int, bool], labels: np.ndarray, subject: Subject) -> pd.DataFrame:
    """`purity` is the share of the draws that was right. `low` is what the certificate guarantees."""
    drawn, is_right = np.array(list(judged), np.int64), np.array(list(judged.values()), bool)
    ranks = {"sampled": drawn, "right": drawn[is_right], "certified": np.setdiff1d(np.arange(cut), drawn)}
    counts = {name: np.bincount(labels[each], minlength=len(subject.classes)) for name, each in ranks.items()}
    table = pd.DataFrame({name: [each.sum(), *each] for name, each in counts.items()})
    table.insert(0, "class", ["all classes", *subject.classes])
    low = [purity if len(ranks["certified"]) else np.nan] + [np.nan] * len(subject.classes)
    return table.assign(purity=table["right"] / table["sampled"], low=low)
