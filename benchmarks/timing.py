"""Helpers with which the benchmarks measure time and memory."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

Row = tuple[str, str]
"""A row of a benchmark's table: the work, and what was measured."""
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_time() -> float:
    """The CPU time of this process and its workers. On one core, that is their time with nothing else running."""
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    work()
    return clock() - start


def in_turns(
    *sides: Callable[[], object], repeats: int = 5, clock: Callable[[], float] = time.perf_counter
) -> list[tuple[float, ...]]:
    """Run the sides in turns, and return each side's times. The first turn only warms up."""
    turns = [[seconds(side, clock) for side in sides] for _ in range(repeats + 1)]
    return list(zip(*turns[1:], strict=True))


def interleaved(*sides: Callable[[], object], repeats: int = 5) -> list[float]:
    return [statistics.median(times) for times in in_turns(*sides, repeats=repeats)]


def gain(ours: Sequence[float], theirs: Sequence[float], form: str = "{:.2f}") -> str:
    """Format the ratio of the median times, with the range of the ratios of single turns."""
    ratios = [slow / fast for fast, slow in zip(ours, theirs, strict=True)]
    numbers = statistics.median(theirs) / statistics.median(ours), min(ratios), max(ratios)
    return "{} ({} to {})".format(*map(form.format, numbers))


def in_child(program: str) -> tuple[str, float]:
    """Run Python code in a new process. Returns its output, and its peak memory in GB less mapped files. Linux only."""
    start = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); "
    child = psutil.Popen([sys.executable, "-c", start + program], stdout=subprocess.PIPE, text=True)
    peak = 0
    while child.poll() is None:
        with suppress(psutil.Error):
            memory = child.memory_info()
            peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.01)
    if child.returncode:
        raise SystemExit(f"Failed: {program}")
    return child.stdout.read(), peak / 1e9
