"""Messages give their remedies as shell commands. This module quotes them, and rewrites them as Python in notebooks."""

import os
import re
import shlex
import sys
from pathlib import Path

FLAGS = "out|labelled|pool|validation|test|ood-validation|ood-test|data|method|model|second-look|labels|like|text"


def on_page() -> bool:
    """Whether this kernel serves the page of `odstkit curate`, where nobody can type Python."""
    return "ODSTKIT_PAGE" in os.environ


def in_notebook() -> bool:
    return "ipykernel" in sys.modules and not on_page()


def command(name: str, *arguments: object, **flags: object) -> str:
    """An odstkit command in backticks, quoted so that it can be pasted into a shell."""
    words = ["odstkit", name, *map(str, arguments)]
    for flag, value in flags.items():
        words += ["--" + flag.replace("_", "-"), *([] if value is True else [str(value)])]
    return f"`{shlex.join(words)}`"


def as_python(message: str) -> str:
    """Rewrite a message's commands as Python calls, and its flags as arguments."""
    parts = re.split(r"`odstkit ((?:'[^']*'|\"'\"|[^`'])+)`", message)
    return "".join(f"`{_call_or_command(part)}`" if place % 2 else _arguments(part) for place, part in enumerate(parts))


def _call_or_command(line: str) -> str:
    try:
        return _call(line)
    except (IndexError, ValueError):  # A user's text may only look like a command.
        return f"odstkit {line}"


def _call(line: str) -> str:
    name, *words = shlex.split(line)
    first_flag = next((place for place, word in enumerate(words) if word.startswith("--")), len(words))
    given, flags = list(map(repr, words[:first_flag])), words[first_flag:]
    if name == "labels" and Path(words[0], "search.json").exists():
        return f"odstkit {line}"  # A search that has lost its store cannot be opened in Python.
    if name == "labels" and flags:
        return f"odstkit.Run.open({given[0]}).labels.{flags[0][2:]}({', '.join(map(repr, flags[1:]))})"
    given += [_keyword(flag[2:], value) for flag, value in zip(flags[::2], flags[1::2], strict=True)]
    return f"odstkit.{name}({', '.join(given)})"


def _arguments(text: str) -> str:
    text = re.sub(r"--set (\w+)=([\w.+-]*\w)", lambda found: f"`{_keyword(*found.groups())}`", text)
    text = re.sub(r"`--(\w+) (\w+)`", lambda found: f"`{_keyword(*found.groups())}`", text)
    return re.sub(rf"(?<=[ (])--({FLAGS})(?![\w-])", lambda found: f"`{found[1].replace('-', '_')}`", text)


def _keyword(name: str, value: str) -> str:
    is_number = re.fullmatch(r"\d+(\.\d+)?(e[+-]?\d+)?", value)
    literal = value if is_number else repr(value)
    if value in ("true", "false", "none"):
        literal = value.capitalize()
    return f"{name.replace('-', '_')}={literal}"
