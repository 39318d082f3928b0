"""Write measured tables into docs/results.md, with the machine that they were measured on."""

from pathlib import Path

import torch
from timing import CORES

from odstkit.compute.device import choose_device
from odstkit.compute.hardware import cpu_name

PAGE = Path(__file__).parent.parent / "docs" / "results.md"
END = "<!-- end -->"


def machine() -> str:
    device = choose_device()
    cores = "one core" if CORES == 1 else f"{CORES} cores"
    cpu = f"{cores} of {cpu_name()} ({torch.backends.cpu.get_cpu_capability()})"
    threads = "one thread" if torch.get_num_threads() == 1 else f"{torch.get_num_threads()} threads"
    gpu = "" if device.type == "cpu" else f"{device.describe()} and "
    precision = f"The precision chosen there is {device.precision}."
    return f"Measured on {gpu}{cpu}, with torch {torch.__version__} on {threads}. {precision}"


def write_section(name: str, text: str, page: Path = PAGE) -> None:
    """Replace what stands between `<!-- name -->` and the next `<!-- end -->`."""
    before, mark, rest = page.read_text("utf-8").partition(f"<!-- {name} -->\n")
    if not mark:
        raise SystemExit(f"{page} has no section {name!r}.")
    page.write_text(f"{before}{mark}{text.strip()}\n{rest[rest.index(END) :]}", "utf-8")
