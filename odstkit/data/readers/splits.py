"""Datasets that come as train, validation and test folders. Those names are roles, and the classes lie inside them."""

from dataclasses import replace

from odstkit.data.containers import Listing
from odstkit.data.images import class_order

ROLES = {
    **dict.fromkeys(("train", "training"), "labelled"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def without_splits(listing: Listing, wrapper: str = "") -> Listing:
    """For a listing whose labels are its top folders, inside `wrapper`. It is unchanged unless all are splits."""
    tops = class_order(entry.label for entry in listing.entries if entry.label)
    inner = [entry.name.removeprefix(wrapper).split("/")[1:-1] for entry in listing.entries]
    if not all(top.lower() in ROLES for top in tops) or not (len(tops) > 1 or any(inner)):  # A train is a class too.
        return listing
    pairs = zip(listing.entries, inner, strict=True)
    return replace(
        listing,
        entries=[entry._replace(label=folders[0] if folders else None) for entry, folders in pairs],
        classes=None,
        notes=[*listing.notes, f"{', '.join(f'{top}/' for top in tops)}: read as splits, and not as classes."],
        splits=[(ROLES[top.lower()], f"{wrapper}{top}/") for top in tops],
    )
