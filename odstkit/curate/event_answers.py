"""A class's answers by event. The frames of one are nearly alike, so a single frame, its *lead*, stands for them all.

Heads, held-out scores, calibration, doubts and the stop see only the leads. An event so counts once, and never lies
on both sides of a held-out score.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from odstkit.curate.answer_log import NO, OTHER_CLASS, PASSED_OVER, YES, ClassAnswers
from odstkit.curate.pool import EmbeddedPool
from odstkit.curate.scope import Scope
from odstkit.data import Images
from odstkit.labels import Answer, Feedback, LabelStore, Shown
from odstkit.labels.whole_events import as_part_of_event


def with_whole_events(
    answers: Sequence[Answer],
    rows: Mapping[str, int],
    scope: Scope,
    images: Images,
    store: LabelStore,
    classes: tuple[str, ...],
) -> list[Answer]:
    """The answers, and the copies that frames get of those for whole events. `rows` has the rows of those, by id.

    A frame that the answers name gets none of another frame's. Where two frames of an event differ, the yes holds.
    """
    bursts = {id: row for id, row in rows.items() if scope.sizes[scope.events[row]] > 1}
    frames, named = scope.frames(np.array(list(bursts.values()), np.int64)), {each.key for each in answers}
    earlier: dict[int, list[Answer]] = {}
    for row, answer in Feedback.about_rows(store, images, frames, classes).answers:
        earlier.setdefault(row, []).append(answer)
    shown, copies = dict(zip(frames.tolist(), Shown.of(images, frames), strict=True)), []
    whole = [each for each in answers if each.label.id in bursts]
    for answer in sorted(whole, key=lambda each: each.label.answer == "relevant"):
        lead = bursts[answer.label.id]
        for row in scope.frames(np.array([lead])).tolist():
            if row == lead:
                copies.append(as_part_of_event(answer, shown[row], [], classes))
            elif shown[row].picture not in named:
                copies.append(as_part_of_event(answer, shown[row], earlier.get(row, []), classes))
    return [*answers, *dict.fromkeys(filter(None, copies))]


def by_event(
    answers: ClassAnswers, scope: Scope, pool: EmbeddedPool, example_rows: np.ndarray, examples: np.ndarray
) -> ClassAnswers:
    """The answers with their leads, and with one answer of the class's own an event. `examples` are its embeddings.

    An example's event is no find, and has no such answer.
    """
    if not scope.has_bursts:
        return answers
    places = _lead_places(answers, scope, pool, example_rows, examples)
    leads, status = answers.rows[places], answers.status[places]
    entries = dict(zip(scope.events[answers.own_rows].tolist(), answers.own_entries.tolist(), strict=True))
    exact = dict(zip(answers.own_rows.tolist(), answers.own_entries.tolist(), strict=True))
    pairs = zip(leads.tolist(), scope.events[leads].tolist(), strict=True)
    own_entries = np.array([exact.get(row, entries.get(event, -1)) for row, event in pairs], np.int64)
    own = np.flatnonzero((own_entries >= 0) & ~np.isin(leads, example_rows))
    own = own[np.argsort(own_entries[own])]
    return replace(answers, own_rows=leads[own], own_status=status[own], own_entries=own_entries[own], places=places)


def _lead_places(
    answers: ClassAnswers, scope: Scope, pool: EmbeddedPool, example_rows: np.ndarray, examples: np.ndarray
) -> np.ndarray:
    """The place of each event's lead among the answered rows, in order.

    A yes comes before a no, since the subject need not be in every frame. Then come an example, a frame with a box,
    and one that a person looked at. If they looked at none of its confirmed frames, it is the one most like the class.
    """
    rows, found = answers.rows, answers.status == YES
    seen, embedded = ~np.isin(rows, answers.with_event), pool.embedded[rows]
    likeness = np.zeros(len(rows))
    guessed = found & embedded & ~np.isin(scope.events[rows], scope.events[rows[found & seen]])
    if guessed.any():
        direction = np.concatenate([pool.take(rows[found & seen & embedded]), pool.scaled(examples)]).sum(axis=0)
        likeness[guessed] = pool.similarity(direction, rows[guessed])
    age = np.arange(len(rows))
    preferences = (
        found,
        found & np.isin(rows, example_rows),
        np.isin(answers.status, (NO, OTHER_CLASS)),
        pool.by_hash.is_first[rows],
        found & np.isin(rows, list(answers.boxes)),
        seen,
        likeness,
        np.where(found, -age, age),  # The first find, or the latest rejection.
    )
    order = np.lexsort(preferences[::-1])[::-1]
    return np.sort(order[scope.firsts(rows[order])])


def for_learning(answers: ClassAnswers, scope: Scope) -> ClassAnswers:
    """The answers as a head takes them. A lead's fellow frames are passed over, and are no background either."""
    if not scope.has_bursts:
        return answers
    others = np.setdiff1d(scope.frames(answers.rows), answers.leads)
    status = np.append(answers.status[answers.places], np.full(len(others), PASSED_OVER))
    return replace(answers, rows=np.append(answers.leads, others), status=status, places=slice(len(answers.leads)))


def within_limit(answers: ClassAnswers, scope: Scope) -> ClassAnswers:
    """The answers, with only those about images within the limit as the class's own."""
    if not scope.limited:
        return answers
    kept = scope.counted[answers.own_rows]
    return replace(
        answers,
        own_rows=answers.own_rows[kept],
        own_status=answers.own_status[kept],
        own_entries=answers.own_entries[kept],
    )
