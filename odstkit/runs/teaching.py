"""What one model is given to learn from: labelled images, its teacher's selection, and people's corrections."""

from dataclasses import dataclass, replace

import numpy as np

from odstkit.data.images import Images, join
from odstkit.labels.feedback import Feedback
from odstkit.methods.student import Lesson
from odstkit.runs.inputs import Inputs
from odstkit.stages import Targets
from odstkit.stages.scores import NOTHING
from odstkit.training.rows import Data


@dataclass(frozen=True, eq=False)
class Teaching:
    labelled: Images
    targets: Targets | None = None
    """None for a base model, which depends on the task alone."""
    chosen: np.ndarray | None = None
    feedback: Feedback | None = None
    outliers: Images | None = None
    """Known negatives from outside the pool."""

    def prepare(self, inputs: Inputs, held_out: np.ndarray = NOTHING) -> tuple[Data, Lesson | None]:
        """For a model that must not see the pool rows `held_out`."""
        if self.targets is None or self.chosen is None or self.feedback is None:
            return replace(inputs.data(self.labelled), withheld=held_out), None
        said = self.feedback
        rows, labels = said.confirmed
        usable = ~np.isin(rows, held_out)
        confirmed = replace(inputs.task.pool.subset(rows[usable]), labels=labels[usable], classes=self.labelled.classes)
        negatives, excluded = said.negatives
        usable, pool = ~np.isin(negatives, held_out), inputs.task.pool
        outside = [] if self.outliers is None else [self.outliers]
        known = join([pool.subset(negatives[usable]), *outside])
        data = replace(
            inputs.data(join([self.labelled, confirmed])),
            withheld=np.concatenate([held_out, said.ood, said.flagged, said.rejected, said.unnamed, rows]),
            negatives=inputs.rows(known, "known negatives") if len(known) else None,
            excluded=np.concatenate([excluded[usable], np.ones((sum(map(len, outside)), len(said.classes)), bool)]),
        )
        chosen = self.chosen[~np.isin(self.chosen, said.barred_under(self.targets.scores))]
        return data, Lesson(self.targets, chosen, said.rejected)
