"""What all figures share. They are plain matplotlib figures, made without pyplot, so they need no display."""

import base64
import io
import textwrap
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure as PlainFigure
from matplotlib.ticker import FuncFormatter, NullFormatter

P = ParamSpec("P")

# From Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE, ORANGE, GREEN, PINK, SKY, RED, GREY = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#e01b24", "#777777"
COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, "#d55e00", "#000000")
MARKERS = "osD^vP*"
DASHES = ("-", "--", ":", "-.")
HATCHED: dict[str, Any] = {"facecolor": ORANGE, "hatch": "///", "edgecolor": "white"}
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # A class called "$5 or $10" is text.
    "axes.formatter.use_mathtext": False,
}


class Figure(PlainFigure):
    """A matplotlib figure that shows itself in a notebook. `savefig` writes it as PDF or PNG in the same style."""

    def __init__(self, width: float = 4.6, height: float = 3.0, title: str = "") -> None:
        """A title adds to the height, and is wrapped to the width."""
        lines = textwrap.wrap(title, int(12 * width))
        super().__init__(figsize=(width, height + 0.22 * len(lines)), dpi=150, layout="constrained")
        self.title = title
        if lines:
            self.suptitle("\n".join(lines), fontsize=10, fontweight="bold", parse_math=False)

    def name_after(self, panels: Iterable[str]) -> None:
        """Put the panels' titles in front of `title`, so that they stay in a saved file's name if that is cut short."""
        self.title = " - ".join(filter(None, [" and ".join(each.partition(":")[0] for each in panels), self.title]))

    def savefig(self, *args: Any, **options: Any) -> None:
        with matplotlib.rc_context(STYLE | {"pdf.fonttype": 42}):
            super().savefig(*args, **options)

    def png(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png")
        return file.getvalue()

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return self.png(), {"width": round(100 * self.get_figwidth())}


def styled(draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """Draw in the project's style, leaving the user's own matplotlib settings alone."""

    @wraps(draw)
    def wrapper(*args: P.args, **options: P.kwargs) -> Figure:
        with matplotlib.rc_context(STYLE):
            return draw(*args, **options)

    return wrapper


def log_scale(axes: Axes, axis: str = "y") -> None:
    getattr(axes, f"set_{axis}scale")("log")
    plain_numbers = FuncFormatter(lambda value, _: f"{value:,.10g}")
    getattr(axes, f"{axis}axis").set(major_formatter=plain_numbers, minor_formatter=NullFormatter())


def legend_below(figure: Figure, columns: int) -> None:
    """Put the first panel's legend under the whole figure."""
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=columns)


def panels_of(
    count: int, width: float = 3.0, height: float = 2.6, title: str = "", sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    figure = Figure(width * count, height, title)
    return figure, list(figure.subplots(1, count, squeeze=False, sharey=sharey)[0])


def data_url(picture: bytes) -> str:
    kind = "png" if picture[1:4] == b"PNG" else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
