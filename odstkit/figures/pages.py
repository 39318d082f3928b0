"""What the HTML pages share. Each is one file that opens with no network, no scripts and no kernel."""

from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from odstkit.figures import plots
from odstkit.figures.style import data_url

COUNTS = {
    "round": "Round",
    "selected": "Selected",
    "total_steps": "Steps",
    "total_images": "Images seen",
    "seconds": "Seconds",
}
ABOUT_GENERATED = (
    "Generated corruptions are 15 kinds at 5 severities, made by odstkit from at most 1,000 of the task's test images. "
    "They are not the official CIFAR-10-C files, and accuracy on them cannot be compared with published figures."
)


def fill(template: str, **values: Any) -> str:
    return _templates().get_template(template).render({"tile": 60} | values)


@cache
def _templates() -> Environment:
    pages = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined)
    pages.filters["data_url"] = data_url
    return pages


def title_of(column: str) -> str:
    kind, _, name = column.partition("_")
    return (plots.TITLES | COUNTS).get(column) or (f"FPR95 {name}" if kind == "fpr95" else column.capitalize())


def cell(column: str, value: float) -> str:
    """Format a value of metrics.csv for a table. Shares are in percent."""
    if pd.isna(value):
        return ""
    if column == "round":
        return f"{value:.3g}"
    if column in COUNTS:
        return f"{value:,.0f}"
    return f"{value:.2f}" if column == "temperature" else f"{100 * value:.1f}"


def shown_columns(columns: list[str]) -> list[str]:
    return [name for group in column_groups(columns).values() for name in group]


def column_groups(columns: list[str]) -> dict[str, list[str]]:
    """Group the columns that a table shows by subject, in order. Other columns are left out."""
    each = [name for name in columns if name.startswith("fpr95_")]
    groups = {
        "The classifier": ["round", "validation_accuracy", "test_accuracy", "ece"],
        "Accuracy under corruption": ["corruption_accuracy", "generated_corruption_accuracy"],
        "Rejecting outliers": ["fpr95", *(each if len(each) > 1 else ()), "auroc", "detector_fpr95", "detector_auroc"],
        "The selection": ["selected", "precision", "recall", "relevance_auroc"],
        "The cost": ["total_steps", "total_images", "seconds"],
    }
    return {subject: [name for name in dict.fromkeys(names) if name in columns] for subject, names in groups.items()}
