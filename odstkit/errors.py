"""OdstError, for mistakes that a user can put right, and helpers that word its messages."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path

from odstkit.remedies import as_python, command


class OdstError(Exception):
    """A mistake in the data, the settings or the command. The message names the cause and the remedy."""

    def _render_traceback_(self) -> list[str]:
        """The lines that IPython shows in place of a traceback."""
        return [as_python(str(self))]


class Damaged(OdstError):
    """A file that odstkit wrote cannot be read back."""

    def __init__(self, path: Path, reason: str = "it is cut short or overwritten") -> None:
        super().__init__(path, reason)

    def __str__(self) -> str:
        path, reason = self.args
        rounds = [folder for folder in path.parents[:3] if folder.name.startswith("round-")]
        if path.name == "checkpoint.pt" or path.parent.suffix == ".chunks":
            remedy = "It holds unfinished work: delete it, and the same command does that work again."
        elif rounds:
            remedy = (
                f"Restore it from a copy. Or delete the folder {rounds[0].name} and those of later rounds, and then "
                f"{command('resume', rounds[0].parent)} makes them again. People's answers are stored elsewhere."
            )
        else:
            remedy = "Restore it from a copy, or start in a new folder."
        return f"{path} is damaged: {reason}. {remedy}"


def unknown(kind: str, name: str, known: Iterable[str]) -> OdstError:
    """The error for a misspelt name, with the nearest known one."""
    names = list(known)
    by_lower_case = {each.lower(): each for each in names}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    return OdstError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}.")


def check_known(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    """Raise `unknown` for the first of `names` that is not known."""
    for name in names:
        if name not in known:
            raise unknown(kind, name, known)


def missing_extra(what: str, error: ImportError, extra: str) -> OdstError:
    """The error for an optional package that is not installed. Its double quotes work in every shell."""
    return OdstError(f'{what} needs the package {error.name}. Install it: pip install "odstkit[{extra}]"')


def some(names: Iterable[object], most: int = 8) -> str:
    """The names as text for a message: the first `most` of them, and a count of the rest."""
    texts = [repr(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def first_line(error: Exception) -> str:
    """The first line of a library's error, to quote inside a message."""
    return str(error).strip().partition("\n")[0]


def is_out_of_memory(error: Exception) -> bool:
    """Whether memory ran out. Torch has an error class for that on CUDA, but only a message on the CPU and MPS."""
    texts = ("DefaultCPUAllocator: ", "MPS backend out of memory", "CUDA error: out of memory")
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"
        or any(text in str(error) for text in texts)
    )
