"""ODST: Out-Distribution aware Self-Training (Augustin and Hein). `selftrain.self_train` runs its rounds."""

from odstkit.methods.nsst import NoisyStudent
from odstkit.methods.outlier_exposure import Oe
from odstkit.training import Model, Recipe, Stream, TrainingSet


class AwareStudent(NoisyStudent):
    """Eq. 3: each batch has a second half, drawn from the pool outside the selection."""

    def __init__(self, model: Model, data: TrainingSet, recipe: Recipe) -> None:
        super().__init__(model, data, recipe)
        self.streams = {**self.streams, "rest": Stream("pool", without=data.selected)}


class Odst(Oe):
    """Subclass it to replace its rule, OOD score, targets, student loss, augmentation or network."""

    student = AwareStudent


class OdstPlus(Odst):
    ood_threshold = True
