"""Write measured tables into docs/results.md."""

from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "results.md"
END = "<!-- end -->"


def write_section(name: str, text: str, page: Path = PAGE) -> None:
    """Replace what stands between `<!-- name -->` and the next `<!-- end -->`."""
    before, mark, rest = page.read_text("utf-8").partition(f"<!-- {name} -->\n")
    if not mark:
        raise SystemExit(f"{page} has no section {name!r}.")
    page.write_text(f"{before}{mark}{text.strip()}\n{rest[rest.index(END) :]}", "utf-8")
