"""Progress bars and notes for the person who is waiting."""

import os
import sys

from tqdm import tqdm

from odstkit.remedies import as_python, in_notebook


def _prints() -> bool:
    """Whether this process prints. Under torchrun, only rank 0 does."""
    return os.environ.get("RANK", "0") == "0"


def progress(what: str, total: int, unit: str, done: int = 0) -> tqdm:
    """A progress bar. It appears only after a second, and updates rarely when the output goes to a log file."""
    watched = sys.stdout.isatty() or in_notebook()
    return tqdm(
        desc=what,
        total=total,
        initial=done,
        unit=f" {unit}",
        file=sys.stdout if in_notebook() else sys.stderr,
        delay=1,
        mininterval=0.5 if watched else 10,
        dynamic_ncols=True,
        disable=not _prints(),
    )


def say(message: str) -> None:
    if _prints():
        tqdm.write(as_python(message) if in_notebook() else message)
        sys.stdout.flush()
