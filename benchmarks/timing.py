"""How the benchmarks time work and weigh memory."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

Row = tuple[str, str, str]
"""The work, what was measured, and the target."""


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def interleaved(*sides: Callable[[], object], repeats: int = 5) -> list[float]:
    """Each side's median time, taking turns, after one turn that warms up."""
    turns = [[seconds(side) for side in sides] for _ in range(repeats + 1)]
    return [statistics.median(times) for times in zip(*turns[1:], strict=True)]


def in_child(program: str) -> tuple[str, float]:
    """What a new process prints, and its peak of memory in GB, without the files that it maps. Linux only."""
    start = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); "
    child, peak = psutil.Popen([sys.executable, "-c", start + program], stdout=subprocess.PIPE, text=True), 0
    while child.poll() is None:
        with suppress(psutil.Error):
            memory = child.memory_info()
            peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.01)
    if child.returncode:
        raise SystemExit(f"Failed: {program}")
    return child.stdout.read(), peak / 1e9
