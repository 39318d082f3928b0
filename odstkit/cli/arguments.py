"""The command line's grammar."""

import argparse
import os
import tomllib
from collections.abc import Sequence
from typing import Any, NoReturn

import odstkit
from odstkit.errors import OdstError

SOURCES = {
    "labelled": "your labelled images: class folders, an archive, a table, Parquet or NumPy",
    "pool": "your unlabelled images",
    "validation": "held-out labelled images (default: a quarter of the labelled ones)",
    "test": "labelled images that are only reported on",
    "ood_validation": "images of none of the classes, for the + methods",
    "ood_test": "images of none of the classes, for FPR95",
}
FLAGS = (
    *SOURCES,
    "answers",
    "callback",
    "data",
    "labels",
    "manifest",
    "method",
    "methods",
    "name",
    "out",
    "seed",
    "seeds",
    "sweep",
    "task",
)
METHOD = "odst (default), nsst, oe, plain, fixmatch, cafa-pi and more; or module:Class for your own"
EMBEDDING = "model, image_size or precision"
LIKE = "example photos: an image, a folder of one class, or a folder a class"
SEARCHING = "model, image_size, precision, text_model or purity"
ACCEPT = "as strictly as the run selected (default), or so that 95%% of the validation images pass"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"Error: {message}. See: {self.prog} --help\n")


def parser() -> Parser:
    main = Parser(prog="odstkit", description=odstkit.__doc__, allow_abbrev=False)
    main.add_argument("--version", action="version", version=odstkit.__version__)
    commands = main.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, *positional: str) -> argparse.ArgumentParser:
        each = commands.add_parser(name, help=text, description=text.capitalize() + ".", allow_abbrev=False)
        for argument in positional:
            each.add_argument(argument, metavar=argument.upper())
        return each

    run = command("run", "train one method on a task, and write its report")
    run.add_argument("--method", default="odst", help=METHOD)
    compare = command("compare", "tabulate several methods over several seeds")
    compare.add_argument("--methods", required=True, help="names with commas between them")
    compare.add_argument("--seeds", type=int, default=3, metavar="N", help="how many, from --seed up (default: 3)")
    compare.add_argument("--sweep", nargs="+", action="extend", default=[], metavar="KEY=A,B", help="settings to vary")
    for each, out in ((run, "runs/<task>/<method>-<seed>"), (compare, "runs/<task>")):
        each.add_argument("manifest", nargs="?", metavar="MANIFEST", help="a built-in name or a file (default: digits)")
        each.add_argument("--out", metavar="DIR", help=f"default: {out}")
        each.add_argument("--seed", type=int, default=0, metavar="N")
        each.add_argument("--labels", metavar="FILE", help="the label store (default: the project's; none to compare)")
        each.add_argument("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="recipe settings")
        for role, text in SOURCES.items():
            each.add_argument("--" + role.replace("_", "-"), metavar="PATH", help=text)

    find = command("find", "start a live search from a few photos or words, or go on with it", "pool")
    find.add_argument("--like", nargs="+", action="extend", default=[], metavar="[NAME=]PATH", help=LIKE)
    find.add_argument("--text", nargs="+", action="extend", default=[], metavar="NAME=WORDS", help="a class in words")
    find.add_argument("--out", metavar="DIR", help="default: searches/<pool>-<class>")
    find.add_argument("--labels", metavar="FILE", help="the label store (default: the project's, in labels/)")
    find.add_argument("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help=SEARCHING)
    curate = command("curate", "serve a search or a run as a page with no code", "dir")
    command("grow", "embed and score the new photos in the pool of a search or a run", "dir")

    manifests = command("manifests", "list the built-in tasks, the data that each needs, and how to get it")
    manifests.add_argument("names", nargs="*", metavar="MANIFEST")
    download = command("download", "fetch public datasets, and check them")
    download.add_argument("names", nargs="+", metavar="NAME", help="a dataset, a manifest, or lpips")
    for each in (run, compare, manifests, download):
        each.add_argument("--data", metavar="DIR", help="the folder of datasets (default: ODSTKIT_DATA, or ./data)")
    duplicates = command("duplicates", "find the images that duplicate those of another source", "path")
    duplicates.add_argument("--against", required=True, metavar="PATH")
    duplicates.add_argument("--out", required=True, metavar="FILE")
    duplicates.add_argument("--close", action="store_true", help="also list the close pairs that are no duplicates")

    resume = command("resume", "finish or extend a run from its folder", "run")
    resume.add_argument("--rounds", type=int, metavar="N")
    resume.add_argument("--model", metavar="DIR", help="the new place of a local backbone that has moved")
    resume.add_argument("--second-look", metavar="DIR", help="the same for a second look's")
    for role in SOURCES:
        resume.add_argument("--" + role.replace("_", "-"), metavar="PATH", help="its new place, if it has moved")
    for each in (run, compare, resume):
        each.add_argument("--tensorboard", metavar="DIR", help="also log the training curves there")
    command("report", "write the report.html of a run or a search", "run")
    command("inspect", "say what a source holds, and what is skipped", "path").add_argument(
        "--json", action="store_true"
    )
    predict = command("predict", "classify new images, or reject them", "run", "path")
    export = command("export", "write the selected originals and a model", "run")
    predict.add_argument("--out", required=True, metavar="FILE")
    export.add_argument("--out", metavar="DIR", help="default: a folder of its own under exports/")
    for each in (predict, export):
        each.add_argument("--accept", choices=("selection", "recall"), default="selection", help=ACCEPT)
        each.add_argument("--round", type=int, help="default: the reported round")
    for each in (resume, predict, export):
        each.add_argument("--method", help="a method of your own, if the run asks for it again")
    predict.add_argument("--embeddings", metavar="FILE", help="the new images', if the run learnt from such a file")
    export.add_argument("--format", default="folders", metavar="A,B", help="further files, such as scores")
    export.add_argument("--embeddings", action="store_true", help="also the pool's embeddings")
    export.add_argument("--training-set", action="store_true", help="with labelled and rejected images, in splits")
    export.add_argument("--onnx", action=argparse.BooleanOptionalAction, help="default: where it is possible")
    share = command("share", "copy a search or a run with its answers and images, so that it opens elsewhere", "dir")
    share.add_argument("--out", required=True, metavar="DIR")
    share.add_argument("--no-images", dest="images", action="store_false", help="for somebody who has the same images")
    merge = command("merge", "bring in the answers and classes of a shared copy", "copy")
    merge.add_argument("--into", required=True, metavar="DIR")
    command("unmerge", "take back the last merge", "dir")
    embed = command("embed", "save the embeddings of a source's images", "path")
    embed.add_argument("--out", required=True, metavar="FILE", help="an .npz, with the arrays ids and embeddings")
    embed.add_argument("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help=EMBEDDING)
    cache = command("cache", "show what takes the cache's space")
    cache.add_argument("--trim", action="store_true", help="remove what is quick to rebuild")
    cache.add_argument("--all", action="store_true", help="with --trim: also what is slow to, such as embeddings")
    check = command("check", "test and time this machine's device")
    check.add_argument("--out", metavar="FILE", help="also save the results as JSON, for a bug report")
    labels = command("labels", "count a run's stored labels, or move them to or from a table", "run")
    labels.add_argument("--import", dest="source", metavar="FILE")
    labels.add_argument("--export", dest="target", metavar="FILE")
    labels.add_argument("--attach", metavar="FILE", help="use this label store from now on")
    labels.add_argument("--recover", action="store_true", help="rebuild a lost store from the run's own copy")
    lab = command("lab", "put the notebooks in a folder, and open them")
    lab.add_argument("folder", nargs="?", default="odstkit-lab", metavar="DIR", help="default: odstkit-lab")
    for each in (lab, curate):
        each.add_argument("--port", type=int, metavar="N")
        each.add_argument("--no-browser", action="store_true")
    return main


def _pair(flag: str, pair: str) -> tuple[str, str]:
    key, equals, text = (part.strip() for part in pair.partition("="))
    if not equals:
        raise OdstError(f"{flag} takes KEY=VALUE, and {pair!r} has no '='. A manifest's name goes before {flag}.")
    if key in FLAGS:
        raise OdstError(f"{key!r} is no recipe setting. See: odstkit run --help")
    method, dot, name = key.rpartition(".")
    return method + dot + name.replace("-", "_"), text


def _value(text: str) -> Any:
    """Parse a value as TOML, and take it as text if that fails."""
    try:
        return tomllib.loads(f"value = {text.lower() if text.lower() in ('true', 'false') else text}")["value"]
    except tomllib.TOMLDecodeError:
        return float(text) if text.replace(".", "", 1).isdecimal() else "none" if text == "None" else text


def settings_of(pairs: Sequence[str]) -> dict[str, Any]:
    return {key: _value(text) for key, text in (_pair("--set", pair) for pair in pairs)}


def sweep_of(pairs: Sequence[str]) -> dict[str, list[Any]]:
    texts = dict(_pair("--sweep", pair) for pair in pairs)
    return {key: [_value(part.strip()) for part in text.split(",") if part.strip()] for key, text in texts.items()}


def named(text: str) -> tuple[str | None, str]:
    """NAME=VALUE, or a value alone. A name may begin with '=', and a file's own name may hold one."""
    name, equals, value = text[1:].partition("=")
    return (text[0] + name, value) if equals and not os.path.exists(text) else (None, text)  # noqa: PTH110 (any length)
