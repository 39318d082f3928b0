"""Readers, the packed image store, tasks and manifests."""

from odstkit.data import readers  # Importing the readers registers them with `Container`.
from odstkit.data.decode import Framing
from odstkit.data.images import Images, join
from odstkit.data.task import Task
