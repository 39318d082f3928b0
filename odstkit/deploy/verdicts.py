"""What people have said of an export's pictures, and where in each its class is."""

from collections.abc import Sequence

import numpy as np

from odstkit.deploy.photo import Photo, Row
from odstkit.labels import Answer, Box
from odstkit.labels.verdict import Verdict, verdict
from odstkit.result import Result


class Verdicts:
    """What people have said of each picture, whether or not the pool still has it."""

    def __init__(self, history: list[Answer], classes: tuple[str, ...]) -> None:
        self.classes, self.pictures = classes, {answer.label.hash: answer.key for answer in history}
        self.answers: dict[int, list[Answer]] = {}
        for answer in history:
            self.answers.setdefault(answer.key, []).append(answer)

    def key(self, photo: Photo) -> int:
        return self.pictures.get(photo.hash, photo.picture)

    def of(self, photo: Photo) -> Verdict:
        return verdict(self.answers.get(self.key(photo), []), self.classes)

    def confirmed(self) -> set[int]:
        return {key for key, answers in self.answers.items() if verdict(answers, self.classes).names}

    def drawn_box(self, photo: Photo) -> Box | None:
        """The box that a person drew around the photo's class. A click is none."""
        if photo.label not in self.of(photo).names:
            return None
        answers = self.answers[self.key(photo)]
        boxes = [each.box for each in answers if (each.label.answer, each.label.name) == ("relevant", photo.label)]
        return boxes[-1] if boxes and boxes[-1] and not boxes[-1].is_click else None


def with_boxes(result: Result, rows: Sequence[Row], verdicts: Verdicts) -> list[Row]:
    """The rows with their boxes, and with a mark on those that only a simulated answer confirmed."""
    selection = result.curated.selection
    keys = zip(result.pool.ids_at(selection.index), np.array(result.classes, object)[selection.label], strict=True)
    boxes = result.boxes(selection.index, selection.label)
    known = {key: Box(*box.tolist()) for key, box in zip(keys, boxes, strict=True) if np.isfinite(box).all()}

    def completed(row: Row) -> Row:
        photo = row.photo
        drawn = verdicts.drawn_box(photo)
        rough = known.get((photo.id, photo.label)) if photo.origin != "labelled" else None
        simulated = result.answers.simulated and photo.origin in ("confirmed", "rejected")
        said = verdicts.of(photo)
        by_person = photo.label in said.names if photo.origin == "confirmed" else bool(said.barred)
        return row._replace(box=drawn or rough, drawn=bool(drawn), simulated=simulated and not by_person)

    return list(map(completed, rows))
