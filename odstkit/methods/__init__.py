"""The methods, by name. Each file holds one method's difference from plain training."""

from dataclasses import dataclass, replace

from odstkit.errors import unknown
from odstkit.methods.background import Background
from odstkit.methods.outlier_exposure import OutlierExposure
from odstkit.methods.student import AwareStudent, Lesson, NoisyStudent
from odstkit.methods.supervised import Supervised
from odstkit.models.model import Model
from odstkit.recipe import Recipe
from odstkit.training.method import Method
from odstkit.training.rows import Data


@dataclass(frozen=True)
class Procedure:
    base: type[Method]
    student: type[NoisyStudent | Background] | None = None
    """None for a method without rounds."""
    ood_threshold: bool = False

    def with_background(self) -> "Procedure":
        """The form that ranks the pool under the purity rule. Methods that expose no outliers stay as they are."""
        if self.base is not OutlierExposure:
            return self
        return replace(self, base=Background, student=self.student and Background)

    def method(self, model: Model, data: Data, recipe: Recipe, lesson: Lesson | None) -> Method:
        if lesson is None or self.student is None:
            return self.base(model, data, recipe)
        return self.student(model, data, recipe, lesson)


METHODS = {
    "plain": Procedure(Supervised),
    "oe": Procedure(OutlierExposure),
    "nsst": Procedure(Supervised, NoisyStudent),
    "nsst+": Procedure(Supervised, NoisyStudent, ood_threshold=True),
    "odst": Procedure(OutlierExposure, AwareStudent),
    "odst+": Procedure(OutlierExposure, AwareStudent, ood_threshold=True),
}


def find_method(name: str) -> Procedure:
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name]
