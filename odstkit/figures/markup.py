"""Tables of text as LaTeX and as Markdown. Whatever a cell holds is shown as it is, and never read as markup."""

import re
import textwrap
from collections.abc import Iterable

import pandas as pd

HEADING_WIDTH = 12
"""How many characters of a column's heading go on one line in LaTeX."""
LATEX_SYMBOLS = str.maketrans(
    {
        **{symbol: "\\" + symbol for symbol in "#$%&_{}"},
        **{symbol: "{" + symbol + "}" for symbol in "[]*"},  # At a row's start, they would belong to the \\ before.
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "±": r"$\pm$",
    }
)


def _one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text)


def _latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", _one_line(text).translate(LATEX_SYMBOLS))  # Two hyphens would make a dash.


def _markdown_text(text: str) -> str:
    """Escape Markdown's symbols. An underscore inside a word is none."""
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))


def latex_table(text: pd.DataFrame, caption: str) -> str:
    """A `table` environment that needs the package booktabs. The first column is set left, and the others right."""

    def row(cells: Iterable[str]) -> str:
        return "    " + " & ".join(cells) + r" \\"

    def heading(title: str) -> str:
        lines = [_latex_text(line) for line in textwrap.wrap(title, HEADING_WIDTH, break_long_words=False)]
        return r"\shortstack[r]{" + r"\strut\\".join(lines) + "}" if len(lines) > 1 else "".join(lines)

    lines = [
        r"\begin{table}",
        r"  \centering\footnotesize\setlength{\tabcolsep}{4pt}\setlength{\belowcaptionskip}{6pt}",
        r"  \caption{" + _latex_text(caption) + "}",
        r"  \begin{tabular}{l" + "r" * (text.shape[1] - 1) + "}",
        r"    \toprule",
        row(map(heading, text)),
        r"    \midrule",
        *(row(map(_latex_text, cells)) for cells in text.to_numpy()),
        r"    \bottomrule",
        r"  \end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def markdown_table(text: pd.DataFrame, caption: str) -> str:
    """A table as GitHub writes them, under its caption. The first column is set left, and the others right."""
    header, *body = ([_markdown_text(cell) for cell in cells] for cells in [list(text), *text.to_numpy()])
    rows = [header, ["---", *["---:"] * (len(header) - 1)], *body]
    return "\n".join([_markdown_text(caption), "", *(f"| {' | '.join(cells)} |" for cells in rows)]) + "\n"
