"""`odstkit check`: test and time this machine's device on made-up images."""

import platform
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import psutil
import torch

from odstkit.api.selfcheck import comparisons
from odstkit.api.selfcheck.comparisons import Finding
from odstkit.compute import fast_paths
from odstkit.compute.device import Device, PlainDevice, choose_device
from odstkit.compute.hardware import cpu_name, unused_gpu
from odstkit.errors import OdstError, first_line
from odstkit.progress import say
from odstkit.storage.files import size_text, write_json
from odstkit.version import __version__

FORMAT = 1
PACKAGES = ("torch", "torchvision", "triton", "numpy", "pillow", "pyarrow", "transformers", "ipywidgets", "anywidget")
ROW = "{:<14}{:<10}{:>11}{:>9}{:>11}{:>11}{:>7}  {}"


def check(out: str | Path | None = None) -> dict[str, Any]:
    """Compare each fast path with plain float32, time both, and print a verdict.

    Returns all that was found, with `passed` among it, and saves that as JSON in `out`.
    """
    path = None if out is None else Path(out).expanduser()
    if path and (path.is_dir() or path.suffix.lower() != ".json"):
        raise OdstError(f"{path} is no name for a JSON file. Give --out one such as check.json.")
    began = time.monotonic()
    device = choose_device()
    facts = _facts(device)
    say(device.summary())
    say(f"System: {facts['system']}, {facts['cpu']}, {size_text(facts['memory'])} of memory.")
    say("Versions: " + ", ".join(f"{name} {number}" for name, number in facts["versions"].items()) + ".")
    say(f"Comparing {comparisons.NETWORK} with plain float32 on the CPU. Both times are this device's.\n")
    say(ROW.format("Check", "Precision", "Difference", "Allowed", "Plain", "Fast", "Gain", "").rstrip())
    findings = []
    with device.own_randomness():
        for finding in _findings(device):
            findings.append(finding)
            say(_line(finding))
    failed = [finding for finding in findings if not finding.passed]
    found = facts | {
        "checks": [asdict(finding) | {"passed": finding.passed} for finding in findings],
        "dropped": dict(fast_paths.DROPPED),
        "seconds": round(time.monotonic() - began, 1),
        "passed": not failed,
        "verdict": _verdict(device, failed),
    }
    say(f"\n{found['verdict']}")
    if path:
        write_json(path, found)
        say(f"Saved in {path}")
    return found


def _facts(device: Device) -> dict[str, Any]:
    versions = {"odstkit": __version__, "python": platform.python_version()}
    for name in PACKAGES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    about = {"hardware": device.describe(), "free_memory": device.free_memory()}
    if device.type == "cuda":
        versions |= {"cuda": str(torch.version.cuda or torch.version.hip), "cudnn": str(torch.backends.cudnn.version())}
        about["capability"] = ".".join(map(str, torch.cuda.get_device_capability(device.name)))
    return {
        "format": FORMAT,
        "device": asdict(device) | about,
        "unused_gpu": unused_gpu() if device.type == "cpu" else "",
        "system": platform.platform(),
        "cpu": f"{cpu_name()} ({torch.backends.cpu.get_cpu_capability()})",
        "memory": psutil.virtual_memory().total,
        "versions": versions,
    }


def _findings(device: Device) -> Iterator[Finding]:
    """Make every comparison. Float32 comes first, which tells a faulty fast path from a faulty precision."""
    yield from _guarded("augmentation", "uint8", comparisons.augmentation, device)
    if device.type != "cpu":
        yield from _guarded("plain step", "float32", comparisons.plain_step, PlainDevice(device.name))
    for precision in dict.fromkeys(["float32", device.precision]):
        yield from _guarded("step", precision, comparisons.training, Device(device.name, precision))
    if device.type == "cuda" and device.fast:
        yield from _guarded("compiled step", device.precision, comparisons.compiled_step, device)
    yield from _guarded("resuming", device.precision, comparisons.resuming, device)
    yield from _guarded("every method", device.precision, comparisons.every_method, device)


def _guarded(name: str, precision: str, compare: Callable[[Device], list[Finding]], device: Device) -> list[Finding]:
    """Make one comparison. Any error becomes a failed finding, so that the other comparisons go on."""
    try:
        return compare(device)
    except Exception as error:
        note = f"{type(error).__name__}: {first_line(error)}"
        return [Finding(name, precision, note=note, error=traceback.format_exc())]


def _line(finding: Finding) -> str:
    gaps = [f"{each:.1e}" if each else "0" for each in (finding.difference, finding.allowed)]
    if finding.difference is None:
        gaps = ["", ""]
    plain, fast, times = finding.plain_seconds, finding.fast_seconds, ["", "", ""]
    if plain and fast:
        times = [f"{1000 * plain:,.1f} ms", f"{1000 * fast:,.1f} ms", f"{plain / fast:.1f}x"]
    outcome = ("ok" if finding.passed else "FAILED") + (f": {finding.note}" if finding.note else "")
    return ROW.format(finding.name, finding.precision, *gaps, *times, outcome)


def _verdict(device: Device, failed: list[Finding]) -> str:
    if not failed:
        without = f" It does without {' and '.join(fast_paths.DROPPED)}." if fast_paths.DROPPED else ""
        unused = unused_gpu() if device.type == "cpu" else ""
        return f"Verdict: passed. odstkit works on this {device.type.upper()} device.{without} {unused}".strip()
    names = {finding.name for finding in failed}
    if all(finding.precision in ("bfloat16", "float16") for finding in failed):
        remedy = "Train with --set precision=float32"
    elif names == {"every method"}:
        remedy = "The methods that are not named above work"
    elif device.fast and not names & {"plain step", "augmentation"}:
        remedy = "Set ODSTKIT_PLAIN=1, which turns the fast paths off, and check again"
    else:
        remedy = "Try another version of torch" if device.type == "cpu" else "Set ODSTKIT_DEVICE=cpu"
    return f"Verdict: FAILED in {', '.join(sorted(names))}. {remedy}. Please report it, with the file that --out saves."
