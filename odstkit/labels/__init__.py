"""People's answers: the store, the one verdict of each image, sampling and audits."""

from odstkit.labels.answers import Answer, Label, Shown
from odstkit.labels.boxes import Box
from odstkit.labels.curation import Curated
from odstkit.labels.feedback import Feedback
from odstkit.labels.link import RunLabels
from odstkit.labels.project import Project
from odstkit.labels.source import AnswerSource
from odstkit.labels.store import LabelStore
