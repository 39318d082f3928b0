"""The one training loop, with its batches, augmentation, device and precision."""

from odstkit.compute.device import Device, choose_device, send
from odstkit.models.model import Model
from odstkit.recipe import Recipe
from odstkit.training.callbacks import Callback
from odstkit.training.inputs import Inputs
from odstkit.training.method import Helpers, Method, Relevance
from odstkit.training.rows import Rows, TrainingSet
from odstkit.training.scoring import batches, logits_of
from odstkit.training.streams import Batch, Stream
