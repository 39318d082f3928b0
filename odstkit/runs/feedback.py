"""The names that release 0.1 kept here. They live in `odstkit.labels`."""

from odstkit.labels import Feedback

__all__ = ["JUDGED", "Feedback"]
JUDGED = ("flag", "review", "audit", "imported")
