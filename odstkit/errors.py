"""The error that a user can put right."""

from collections.abc import Iterable
from difflib import get_close_matches


class OdstError(Exception):
    """A mistake in the data, the settings or the command. The message names the cause and the remedy."""


def unknown(kind: str, name: str, known: Iterable[str]) -> OdstError:
    """The error for a misspelt name, with the nearest known one."""
    names = list(known)
    hint = "".join(f" Did you mean {match!r}?" for match in get_close_matches(name, names, n=1))
    return OdstError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}.")


def some(names: Iterable[object], most: int = 8) -> str:
    """A list for a message, cut short when it is long."""
    texts = [repr(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")
