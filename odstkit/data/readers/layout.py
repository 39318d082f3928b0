"""Find the folders that name a source's classes, inside any wrapping folder and any train and test folders."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from odstkit.data.containers import Entry, Listing
from odstkit.data.images import class_order
from odstkit.data.readers.leftovers import PHOTO_FOLDERS

ROLES = {
    **dict.fromkeys(("train", "training"), "labelled"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def first_folder(name: str) -> str | None:
    folder, slash, _ = name.partition("/")
    return folder if slash and folder != "." else None


def wrapper_of(names: Sequence[str]) -> str:
    """The folders around the class folders, which zipping or unpacking a whole dataset leaves."""
    first, last = (name.split("/")[:-1] for name in (min(names, default=""), max(names, default="")))
    shared = [folder for folder, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))]
    if shared and all(name.count("/") == len(shared) for name in names):  # A lone class is no wrapper.
        del shared[-2 if shared[-1].lower() in PHOTO_FOLDERS else -1 :]
    return "".join(f"{folder}/" for folder in shared)


def with_class_folders(listing: Listing, wrapper: str) -> Listing:
    """Relabel a listing that is labelled by top folder with the class folders inside `wrapper` and any splits."""
    entries = listing.entries
    if wrapper:
        entries = [Entry(name, stamp, first_folder(name[len(wrapper) :])) for name, stamp, _ in entries]
    folders = {first_folder(name[len(wrapper) :]) for name in listing.folders if name.startswith(wrapper)}
    classes = class_order(filter(None, folders | {entry.label for entry in entries}))
    return _without_splits(replace(listing, entries=entries, classes=classes), wrapper)


def _without_splits(listing: Listing, wrapper: str) -> Listing:
    """If all labels are names of splits, record the splits, and label the images by the folders inside them."""
    tops = class_order({entry.label for entry in listing.entries if entry.label})
    if not tops or not all(top.lower() in ROLES for top in tops):
        return listing
    inner = [entry.name.removeprefix(wrapper).split("/")[1:-1] for entry in listing.entries]
    if len(tops) == 1 and not any(inner):  # A lone folder "train" may be a class.
        return listing
    pairs = zip(listing.entries, inner, strict=True)
    return replace(
        listing,
        entries=[entry._replace(label=folders[0] if folders else None) for entry, folders in pairs],
        classes=None,
        notes=[*listing.notes, f"{', '.join(f'{top}/' for top in tops)}: read as splits, and not as classes."],
        splits=[(ROLES[top.lower()], f"{wrapper}{top}/") for top in tops],
    )
