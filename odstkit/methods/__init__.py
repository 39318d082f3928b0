"""The methods, by name. Each file holds one method's difference from plain training."""

from dataclasses import dataclass, replace

from odstkit.errors import unknown
from odstkit.methods import cafa, own
from odstkit.methods.background import Background
from odstkit.methods.ds3l import Ds3l
from odstkit.methods.fixmatch import FixMatch
from odstkit.methods.mean_teacher import MeanTeacher
from odstkit.methods.mixmatch import MixMatch
from odstkit.methods.mtcf import Mtcf
from odstkit.methods.outlier_exposure import OutlierExposure
from odstkit.methods.pi import Pi
from odstkit.methods.pseudo_label import PseudoLabel
from odstkit.methods.student import AwareStudent, Lesson, NoisyStudent
from odstkit.methods.supervised import Plain, Supervised
from odstkit.methods.ti500k import Ti500k
from odstkit.methods.uasd import Uasd
from odstkit.methods.vat import Vat
from odstkit.models.model import Model
from odstkit.recipe import Recipe
from odstkit.training.method import Method
from odstkit.training.rows import Data

MethodLike = str | type[Method]


@dataclass(frozen=True)
class Procedure:
    base: type[Method]
    student: type[NoisyStudent | Background] | None = None
    """None for a method without rounds."""
    ood_threshold: bool = False

    @property
    def self_training(self) -> bool:
        """One of the ODST paper's six, which share base models and select by quota or purity."""
        return self.base in (Plain, OutlierExposure, Background)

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
    "plain": Procedure(Plain),
    "oe": Procedure(OutlierExposure),
    "nsst": Procedure(Plain, NoisyStudent),
    "nsst+": Procedure(Plain, NoisyStudent, ood_threshold=True),
    "odst": Procedure(OutlierExposure, AwareStudent),
    "odst+": Procedure(OutlierExposure, AwareStudent, ood_threshold=True),
    "supervised": Procedure(Supervised),
    "pi": Procedure(Pi),
    "pseudo-label": Procedure(PseudoLabel),
    "mean-teacher": Procedure(MeanTeacher),
    "vat": Procedure(Vat),
    "mixmatch": Procedure(MixMatch),
    "fixmatch": Procedure(FixMatch),
    "uasd": Procedure(Uasd),
    "ds3l": Procedure(Ds3l),
    "mtcf": Procedure(Mtcf),
    "cafa-pi": Procedure(cafa.CafaPi),
    "cafa-fm": Procedure(cafa.CafaFm),
    "cafa-pi-no-detection": Procedure(cafa.WithoutDetection),
    "cafa-pi-no-adaptation": Procedure(cafa.WithoutAdaptation),
    "500k-ti": Procedure(Ti500k),
}


def name_of(method: MethodLike) -> str:
    """For a method that a user asked for. Their own is imported now, and never because a run folder names it."""
    if isinstance(method, str) and ":" not in method:
        if method not in METHODS:
            raise unknown("method", method, [*METHODS, "or module:Class for your own"])
        return method
    return own.register(method)


def find_method(name: str) -> Procedure:
    return Procedure(own.find(name)) if ":" in name else METHODS[name_of(name)]
