"""What one model is given to learn from: labelled images, its teacher's selection, and people's corrections."""

from dataclasses import dataclass, replace

import numpy as np

from odstkit.data.images import Images, join
from odstkit.methods.student import Lesson
from odstkit.runs.feedback import Feedback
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

    def prepare(self, inputs: Inputs, held_out: np.ndarray = NOTHING) -> tuple[Data, Lesson | None]:
        """For a model that must not see the pool rows `held_out`."""
        if self.targets is None or self.chosen is None or self.feedback is None:
            return replace(inputs.data(self.labelled), withheld=held_out), None
        said = self.feedback
        rows, labels = said.confirmed
        usable = ~np.isin(rows, held_out)
        confirmed = replace(inputs.task.pool.subset(rows[usable]), labels=labels[usable], classes=self.labelled.classes)
        withheld = np.concatenate([held_out, said.ood, said.flagged, rows])
        data = replace(inputs.data(join([self.labelled, confirmed])), withheld=withheld)
        return data, Lesson(self.targets, self.chosen[~np.isin(self.chosen, said.barred)], said.rejected)
