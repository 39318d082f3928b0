"""An answer for a whole event, a burst or a clip, is saved for each of its frames.

The frame that was shown has the answer itself. Every frame, that one too, then has a copy whose draw is WITH_EVENT. So
a frame was answered alone for a class just if its latest answer about that class is no such copy.
"""

from collections.abc import Sequence

from odstkit.labels.answers import WITH_EVENT, Answer, Shown


def as_part_of_event(answer: Answer, frame: Shown, earlier: Sequence[Answer], classes: Sequence[str]) -> Answer | None:
    """A frame's copy of an answer for its event, less the classes that its `earlier` answers decided for it alone.

    It is None if nothing is left to say. A box stays with the frame that it was drawn on.
    """
    label = answer.label
    confirmed = {label.name} if label.answer == "relevant" and label.name else set()
    latest = {name: each.label for each in earlier for name in (classes if each.about is None else each.about)}
    alone = {name for name, each in latest.items() if each.drawn != WITH_EVENT and each.answer != "withdrawn"}
    about = frozenset(answer.about or confirmed or classes) - alone
    if not about or confirmed & alone:
        return None
    return frame.answer(WITH_EVENT, label.answer, label.name, answer.marked)._replace(about=about)
