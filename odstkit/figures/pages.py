"""What the HTML pages share. Each is one file that opens with no network, no scripts and no kernel."""

from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from odstkit.figures import plots
from odstkit.figures.style import data_url
from odstkit.files import write_text

COUNTS = {"selected": "Selected", "total_steps": "Steps", "total_images": "Images seen", "seconds": "Seconds"}


def fill(template: str, **values: Any) -> str:
    return _templates().get_template(template).render({"tile": 60} | values)


@cache
def _templates() -> Environment:
    pages = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined)
    pages.filters["data_url"] = data_url
    return pages


def render(template: str, path: Path, **values: Any) -> Path:
    write_text(path, fill(template, **values))
    return path


def title_of(column: str) -> str:
    kind, _, name = column.partition("_")
    return (plots.TITLES | COUNTS).get(column) or (f"FPR95 {name}" if kind == "fpr95" else column.capitalize())


def cell(column: str, value: float) -> str:
    if pd.isna(value):
        return ""
    return f"{value:,.0f}" if column in COUNTS else f"{value:.2f}" if column == "temperature" else f"{100 * value:.1f}"


def shown_columns(columns: list[str]) -> list[str]:
    each = [name for name in columns if name.startswith("fpr95_")]
    classifier = [
        "validation_accuracy",
        "test_accuracy",
        "corruption_accuracy",
        "ece",
        "fpr95",
        *each * (len(each) > 1),
    ]
    wanted = [*classifier, "auroc", "selected", "precision", "recall", "relevance_auroc", "estimated_purity", *COUNTS]
    return [name for name in dict.fromkeys(wanted) if name in columns]
