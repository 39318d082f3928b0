"""The command line's arguments and help texts."""

import argparse
import os
import re
import tomllib
from collections.abc import Sequence
from typing import Any, NoReturn

import odstkit
from odstkit.errors import OdstError

SOURCES = {
    "labelled": "your labelled images: class folders, an archive, a table, COCO, Parquet or NumPy",
    "pool": "your unlabelled images",
    "validation": "held-out labelled images (default: a quarter of the labelled ones)",
    "test": "labelled images that are only reported on",
    "ood_validation": "images of none of the classes, for the + methods",
    "ood_test": "images of none of the classes, for FPR95",
}
NOT_SETTINGS = {"answers", "callback", "data", "labels", "manifest", "method", "methods", "name", "out", "seed"}
NOT_SETTINGS |= {"job", "list_jobs", "seeds", "sweep", "task", "train", "folders", "since", "until", *SOURCES}
"""Names that --set refuses, because they are arguments of `odstkit.run`, `odstkit.compare` or `odstkit.find`."""
POSITIONALS = {
    "dir": "the folder of a run or a search",
    "run": "the folder of a run",
    "copy": "the folder of the shared copy",
    "pool": "the unlabelled images to look through: a folder, a video, an archive, a table, Parquet or NumPy. "
    "Videos give a frame a second, or as many as POOL#fps=RATE says",
    "path": "images: a folder, an archive, a table, Parquet or NumPy",
}
METHOD = "odst (default), nsst, oe, plain, fixmatch, cafa-pi and more; or module:Class for your own"
LIKE = (
    "example photos: an image, a folder of one class, a folder a class, or a COCO or MegaDetector file. "
    "PHOTO#box=X0,Y0,X1,Y1 marks the subject, in pixels. VIDEO#t=SECONDS is a frame"
)
VIEW = "field_of_view (frame, or centre for a crop)"
DATE = "only images taken %s this date, such as 2024, 2024-06-30 or '2024-06-30 18:00'"
EVENT_GAP = "the longest gap within a burst (default: 5). With 0, every photo and frame stands alone"
FORMAT = (
    "further files: coco (for CVAT, Label Studio and FiftyOne), megadetector (for Timelapse and AddaxAI), "
    "boxes and boxes-onnx (a model that also gives each box), "
    "xmp (for Lightroom, digiKam and darktable), or scores"
)
IMPORT = "a table, or a COCO or MegaDetector file, whose name may end in #complete=yes or #confidence=0.8"
ACCEPT = "as strictly as the pool's images were selected (default), or so that 95%% of the relevant ones pass"
REPEATABLE: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"Error: {message}. See: {self.prog} --help\n")


def parser() -> Parser:
    main = Parser(prog="odstkit", description=odstkit.__doc__, allow_abbrev=False)
    main.add_argument("--version", action="version", version=odstkit.__version__)
    commands = main.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, *positionals: str) -> argparse.ArgumentParser:
        each = commands.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.", allow_abbrev=False)
        for argument in positionals:
            each.add_argument(argument, metavar=argument.upper(), help=POSITIONALS[argument])
        return each

    find = command("find", "start a search: give an example photo or words, then mark what it finds", "pool")
    find.add_argument("--like", **REPEATABLE, metavar="[NAME=]PATH", help=LIKE)
    find.add_argument("--text", **REPEATABLE, metavar="NAME=WORDS", help="a class in words")
    find.add_argument("--out", metavar="DIR", help="default: searches/<pool>-<class>")
    find.add_argument("--labels", metavar="FILE", help="the label store (default: the project's, in labels/)")
    find.add_argument("--folder", **REPEATABLE, metavar="NAME", help="only images in or below these folders of POOL")
    find.add_argument("--since", metavar="DATE", help=DATE % "on or after")
    find.add_argument("--until", metavar="DATE", help=DATE % "on or before")
    find.add_argument("--no-limit", action="store_true", help="lift the search's limit by folder and date")
    find.add_argument("--event-gap", type=float, metavar="SECONDS", help=EVENT_GAP)
    settings = f"model, image_size, {VIEW}, precision, text_model, purity"
    find.add_argument("--set", **REPEATABLE, metavar="KEY=VALUE", help=settings)
    run = command("run", "start a run: give labelled images, and it trains and picks out more of them by itself")
    run.add_argument("--method", default="odst", help=METHOD)
    curate = command("curate", "open a run or a search in the browser, to mark images and export them", "dir")

    export = command("export", "copy out the images that a run or a search found, with its model", "dir")
    export.add_argument("--out", metavar="DIR", help="default: a folder of its own under exports/")
    export.add_argument("--format", default="folders", metavar="A,B", help=FORMAT)
    export.add_argument("--embeddings", action="store_true", help="also the pool's embeddings")
    export.add_argument("--training-set", action="store_true", help="with labelled and rejected images, in splits")
    export.add_argument("--onnx", action=argparse.BooleanOptionalAction, help="default: where it is possible")
    predict = command("predict", "classify or reject new images with the model of a run or a search", "dir", "path")
    predict.add_argument("--out", required=True, metavar="FILE", help="a CSV file with a row for each image")
    predict.add_argument("--embeddings", metavar="FILE", help="the new images', if the model learnt from such a file")
    for each in (predict, export):
        each.add_argument("--accept", choices=("selection", "recall"), default="selection", help=ACCEPT)
        each.add_argument("--round", type=int, help="a run's round (default: the reported one)")
    command("report", "write the report.html of a run or a search", "dir")
    command("grow", "take in the photos that were added to the pool of a run or a search", "dir")

    resume = command("resume", "finish an interrupted run, or give a run more rounds", "run")
    resume.add_argument("--rounds", type=int, metavar="N", help="how many in all")
    resume.add_argument("--model", metavar="DIR", help="the new place of a local encoder that has moved")
    resume.add_argument("--second-look", metavar="DIR", help="the new place of the second look's encoder")
    for role in SOURCES:
        resume.add_argument("--" + role.replace("_", "-"), metavar="PATH", help="its new place, if it has moved")
    compare = command("compare", "run several methods with several seeds, and print one table")
    compare.add_argument("--methods", required=True, help="names with commas between them")
    compare.add_argument("--seeds", type=int, default=3, metavar="N", help="how many, from --seed up (default: 3)")
    compare.add_argument("--sweep", **REPEATABLE, metavar="KEY=A,B", help="settings to vary")
    jobs = compare.add_mutually_exclusive_group()
    jobs.add_argument("--list-jobs", action="store_true", help="only print the runs, each with its number as a job")
    jobs.add_argument("--job", type=int, metavar="N", help="train only this run; the command without --job gathers")
    jobs.add_argument("--no-train", dest="train", action="store_false", help="only gather, or name unfinished jobs")
    for each, out in ((run, "runs/<task>/<method>-<seed>"), (compare, "runs/<task>")):
        each.add_argument("manifest", nargs="?", metavar="MANIFEST", help="a task's name or file (default: digits)")
        each.add_argument("--out", metavar="DIR", help=f"default: {out}")
        each.add_argument("--seed", type=int, default=0, metavar="N")
        each.add_argument("--labels", metavar="FILE", help="the label store (default: the project's; none to compare)")
        each.add_argument("--set", **REPEATABLE, metavar="KEY=VALUE", help="recipe settings, such as rounds=2")
        for role, text in SOURCES.items():
            each.add_argument("--" + role.replace("_", "-"), metavar="PATH", help=text)
    for each in (run, compare, resume):
        each.add_argument("--tensorboard", metavar="DIR", help="also log the training curves there")
    for each in (resume, predict, export):
        each.add_argument("--method", help="a method of your own, if the run asks for it again")

    share = command("share", "copy a run or a search with its answers and images, so that it opens elsewhere", "dir")
    share.add_argument("--out", required=True, metavar="DIR")
    share.add_argument("--no-images", dest="images", action="store_false", help="for somebody who has the same images")
    merge = command("merge", "bring a shared copy's answers and classes into a run or a search", "copy")
    merge.add_argument("--into", required=True, metavar="DIR", help=POSITIONALS["dir"])
    command("unmerge", "take back the last merge into a run or a search", "dir")
    labels = command("labels", "count the answers of a run or a search, import them, or export them as CSV", "dir")
    labels.add_argument("--import", dest="source", metavar="FILE", help=IMPORT)
    labels.add_argument("--export", dest="target", metavar="FILE")
    labels.add_argument("--attach", metavar="FILE", help="use this label store from now on")
    labels.add_argument("--recover", action="store_true", help="rebuild a lost store from the copy in the folder")

    inspect = command("inspect", "count the images and classes in a folder or file, and list what is skipped", "path")
    inspect.add_argument("--json", action="store_true")
    duplicates = command("duplicates", "find the images that duplicate those of another source", "path")
    duplicates.add_argument("--against", required=True, metavar="PATH")
    duplicates.add_argument("--out", required=True, metavar="FILE")
    duplicates.add_argument("--close", action="store_true", help="also list the close pairs that are no duplicates")
    embed = command("embed", "save the embeddings of a source's images", "path")
    embed.add_argument("--out", required=True, metavar="FILE", help="an .npz, with the arrays ids and embeddings")
    embed.add_argument("--set", **REPEATABLE, metavar="KEY=VALUE", help=f"model, image_size, {VIEW} or precision")
    manifests = command("manifests", "list the built-in tasks, the data that each needs, and how to get it")
    manifests.add_argument("names", nargs="*", metavar="MANIFEST")
    download = command("download", "fetch public datasets, and check them")
    download.add_argument("names", nargs="+", metavar="NAME", help="a dataset, a manifest, or lpips")
    for each in (run, compare, manifests, download):
        each.add_argument("--data", metavar="DIR", help="the folder of datasets (default: ODSTKIT_DATA, or ./data)")

    cache = command("cache", "show what takes the cache's space")
    cache.add_argument("--trim", action="store_true", help="remove what is quick to rebuild")
    cache.add_argument("--all", action="store_true", help="with --trim: also what is slow to, such as embeddings")
    check = command("check", "test and time this machine's device")
    check.add_argument("--out", metavar="FILE", help="also save the results as JSON, for a bug report")
    lab = command("lab", "put the notebooks in a folder, and open them")
    lab.add_argument("folder", nargs="?", default="odstkit-lab", metavar="DIR", help="default: odstkit-lab")
    for each in (lab, curate):
        each.add_argument("--port", type=int, metavar="N")
        each.add_argument("--no-browser", action="store_true")
    return main


def _pair(flag: str, pair: str) -> tuple[str, str]:
    """Split KEY=VALUE. Hyphens in the setting's name become underscores, but those in a method's prefix stay."""
    key, equals, text = (part.strip() for part in pair.partition("="))
    if not equals:
        raise OdstError(f"{flag} takes KEY=VALUE, and {pair!r} has no '='. A manifest's name goes before {flag}.")
    if key in NOT_SETTINGS:
        raise OdstError(f"{key!r} is no recipe setting. See: odstkit run --help")
    method, dot, name = key.rpartition(".")
    return method + dot + name.replace("-", "_"), text


def _value(text: str) -> Any:
    """Parse a value as TOML, or else take it as text. Python's True, False, None and .5 are understood too."""
    try:
        return tomllib.loads(f"value = {text.lower() if text.lower() in ('true', 'false') else text}")["value"]
    except tomllib.TOMLDecodeError:
        if text.replace(".", "", 1).isdecimal():
            return float(text)
        return "none" if text == "None" else text


def settings_of(pairs: Sequence[str]) -> dict[str, Any]:
    return {key: _value(text) for key, text in (_pair("--set", pair) for pair in pairs)}


def sweep_of(pairs: Sequence[str]) -> dict[str, list[Any]]:
    texts = dict(_pair("--sweep", pair) for pair in pairs)
    return {key: [_value(part.strip()) for part in text.split(",") if part.strip()] for key, text in texts.items()}


def name_and_value(text: str) -> tuple[str | None, str]:
    """Split NAME=VALUE, where the name is optional and may begin with '='.

    An existing path is never split, nor is a source's option, as in `boxes.json#label=fox`.
    """
    name, equals, value = text[1:].partition("=")
    is_whole = os.path.exists(text) or re.search(r"#[a-z]+$", name)  # noqa: PTH110 (any length)
    return (text[0] + name, value) if equals and not is_whole else (None, text)


def path_and_box(text: str) -> tuple[str, list[float] | None]:
    """Split PHOTO#box=X0,Y0,X1,Y1, where the box is optional. An existing path is never split."""
    path, has_box, numbers = text.rpartition("#box=")
    if not has_box or os.path.exists(text):  # noqa: PTH110 (any length)
        return text, None
    try:
        return path, [float(number) for number in numbers.split(",")]
    except ValueError:
        raise OdstError(
            f"{numbers!r} is no box. Give its left, top, right and bottom in pixels, as in {path}#box=40,30,200,180."
        ) from None
