"""The groups that stay on one side of a split: copies of a photo, and the images of an event.

Events are found here by content alone, since a burst's photos may lie in the folders of several classes.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from odstkit.data.copies import Rule, copy_groups
from odstkit.data.events import Timeline
from odstkit.data.images import Images, join


def follows_events(copies: Rule) -> bool:
    """Whether events stay together under this rule for copies. Those that ask for identical content ignore them."""
    return copies in ("near", "similar")


def split_groups(images: Images, copies: Rule = "near") -> np.ndarray:
    """A number for each image, shared by its copies and its event. A class that would be one group ignores events."""
    groups = copy_groups(images, copies)
    if not follows_events(copies):
        return groups
    events = Timeline(images, by_folder=False).events()
    labels, counts = np.unique(np.unique([images.labels, _merged(groups, events)], axis=1)[0], return_counts=True)
    alone = len(images) + np.arange(len(images))
    return _merged(groups, np.where(np.isin(images.labels, labels[counts < 2]), alone, events))


def _merged(groups: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Join the groups that share an event."""
    _, first, place = np.unique(events, return_index=True, return_inverse=True)
    links = coo_array((np.ones(len(groups)), (groups, groups[first][place])), shape=(len(groups), len(groups)))
    return connected_components(links, directed=False)[1][groups]


def same_event(others: Images, images: Images) -> np.ndarray:
    """For each of `images`, the row of one of `others` that is of the same event, or -1."""
    events = Timeline(join([others.unlabelled(), images.unlabelled()]), by_folder=False).events()
    member = np.full(len(events), -1)
    member[events[: len(others)]] = np.arange(len(others))
    return member[events[len(others) :]]
