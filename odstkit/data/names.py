"""Class names. Spellings that a person would not tell apart are one class."""

import re
import unicodedata
from collections.abc import Iterable

from odstkit.data.shard import as_text

INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\x7f\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
JOINERS = re.compile("[\u200c\u200d\ufe00-\ufe0f]")
"""Characters that shape Persian words and emoji. A name keeps them, but they do not tell two names apart."""
TYPOGRAPHY = str.maketrans("‘’ʼ“”‐‑‒–—−", "'''\"\"------")


def tidy(name: str) -> str:
    """A name as it is shown: on one line, with single plain spaces, and without invisible characters."""
    return " ".join(as_text(INVISIBLE.sub("", name)).split())


def name_key(name: str) -> str:
    """A key that ignores invisible characters, letter width, kinds of dash or quote and a final stop, but not case."""
    name = tidy(name)
    if len(name) == 1:  # In a dataset of characters, similar ones are different classes.
        return name
    letters = (
        unicodedata.normalize("NFKC", letter) if unicodedata.east_asian_width(letter) in ("F", "H") else letter
        for letter in JOINERS.sub("", name)
    )
    return as_text("".join(letters)).translate(TYPOGRAPHY).rstrip(". 。") or name


def class_names(labels: Iterable[str]) -> dict[str, str]:
    """The class of each label. Of several spellings, the plainest names the class."""
    keys = {label: name_key(label) for label in labels}
    chosen: dict[str, str] = {}
    for label in sorted(keys, key=lambda label: (tidy(label) != keys[label], label)):
        chosen.setdefault(keys[label], tidy(label) or as_text(label))
    return {label: chosen[key] for label, key in keys.items()}


def known_as(name: str, classes: Iterable[str]) -> str | None:
    """The one of `classes` that `name` is a spelling of."""
    key = name_key(name)
    return min((each for each in classes if name_key(each) == key), key=lambda each: each != name, default=None)


def class_called(name: str, classes: Iterable[str]) -> str | None:
    """As `known_as`, but letter case counts only where it tells two classes apart."""
    alike = [each for each in classes if name_key(each).casefold() == name_key(name).casefold()]
    return alike[0] if len(alike) == 1 else known_as(name, alike)
