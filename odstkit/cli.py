"""The `odstkit` command. It parses and prints; torch is imported only once a command needs it."""

import argparse
import io
import json
import sys
import tomllib
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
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
FLAGS = (*SOURCES, "data", "labels", "manifest", "method", "methods", "name", "out", "seed", "seeds", "task")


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
    run.add_argument("--method", default="odst", help="plain, oe, nsst, nsst+, odst (default) or odst+")
    compare = command("compare", "tabulate several methods over several seeds")
    compare.add_argument("--methods", required=True, help="names with commas between them")
    compare.add_argument("--seeds", type=int, default=3, metavar="N", help="how many, from --seed up (default: 3)")
    for each, out in ((run, "runs/<task>/<method>-<seed>"), (compare, "runs/<task>")):
        each.add_argument("manifest", nargs="?", metavar="MANIFEST", help="a built-in name or a file (default: digits)")
        each.add_argument("--out", metavar="DIR", help=f"default: {out}")
        each.add_argument("--seed", type=int, default=0, metavar="N")
        each.add_argument(
            "--data", metavar="DIR", help="where manifests look for files (default: ODSTKIT_DATA, or ./data)"
        )
        each.add_argument("--labels", metavar="FILE", help="the label store (default: labels/<task>.sqlite)")
        each.add_argument("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="recipe settings")
        for role, text in SOURCES.items():
            each.add_argument("--" + role.replace("_", "-"), metavar="PATH", help=text)

    command("resume", "finish or extend a run from its folder", "run").add_argument("--rounds", type=int, metavar="N")
    command("report", "rebuild a run's report.html", "run")
    command("inspect", "say what a source holds, and what is skipped", "path").add_argument(
        "--json", action="store_true"
    )
    command("predict", "classify new images, or reject them", "run", "path").add_argument(
        "--out", required=True, metavar="FILE"
    )
    command("export", "write the selected originals and a model", "run").add_argument(
        "--out", required=True, metavar="DIR"
    )
    labels = command("labels", "count a run's stored labels, or move them to or from a table", "run")
    labels.add_argument("--import", dest="source", metavar="FILE")
    labels.add_argument("--export", dest="target", metavar="FILE")
    lab = command("lab", "put the notebooks in a folder, and open them")
    lab.add_argument("folder", nargs="?", default="odstkit-lab", metavar="DIR", help="default: odstkit-lab")
    lab.add_argument("--port", type=int)
    lab.add_argument("--no-browser", action="store_true")
    return main


def settings_of(pairs: Sequence[str]) -> dict[str, Any]:
    """A value is read as TOML if it is that, and otherwise as text."""
    settings = {}
    for pair in pairs:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise OdstError(f"--set takes KEY=VALUE, and {pair!r} has no '='. A manifest's name goes before --set.")
        if key in FLAGS:
            raise OdstError(f"{key!r} is no recipe setting. See: odstkit run --help")
        try:
            value = tomllib.loads(f"value = {text.lower() if text.lower() in ('true', 'false') else text}")["value"]
        except tomllib.TOMLDecodeError:
            value = float(text) if text.replace(".", "", 1).isdecimal() else "none" if text == "None" else text
        settings[key.replace("-", "_")] = value
    return settings


def execute(args: argparse.Namespace) -> None:
    if args.command in ("run", "compare"):
        options = {name: getattr(args, name) for name in (*SOURCES, "data", "out", "labels")} | settings_of(args.set)
        if args.command == "run":
            odstkit.run(args.manifest, args.method, seed=args.seed, **options)
            return
        from odstkit.figures.table import readable

        methods = [name.strip() for name in args.methods.split(",") if name.strip()]
        table = odstkit.compare(args.manifest, methods, seeds=range(args.seed, args.seed + args.seeds), **options)
        print(readable(table).to_string(index=False))
    elif args.command == "resume":
        odstkit.resume(args.run, args.rounds)
    elif args.command == "report":
        print(f"Report: {odstkit.report(args.run)}")
    elif args.command == "inspect":
        show_source(args.path, args.json)
    elif args.command == "predict":
        table = odstkit.predict(args.run, args.path, args.out)
        print(f"Accepted {table['accepted'].sum():,} of {len(table):,} images: {args.out}")
    elif args.command == "export":
        print(f"Exported to {odstkit.export(args.run, args.out)}")
    elif args.command == "labels":
        run = odstkit.Run.open(args.run)
        if args.source:
            print(f"Imported {run.labels.import_csv(args.source, run.task.pool, run.classes):,} new labels.")
        if args.target:
            run.labels.export_csv(args.target)
        print(f"{len(run.labels.labels()):,} labels in {run.labels.path}")
    else:
        from odstkit.lab import open_lab

        open_lab(Path(args.folder), [f"--port={args.port}"] * bool(args.port) + ["--no-browser"] * args.no_browser)


def show_source(path: str, as_json: bool) -> None:
    with redirect_stdout(sys.stderr):
        found = odstkit.inspect(path)
    if as_json:
        print(json.dumps(found, indent=1))
        return
    lines = [f"{found['images']:,} images, {len(found['classes']):,} classes, {len(found['skipped']):,} skipped"]
    lines += [f"{count:>9,}  {name}" for name, count in found["classes"].items()]
    print("\n".join(lines + [f"  skipped  {entry['path']}: {entry['reason']}" for entry in found["skipped"]]))


def main(arguments: Sequence[str] | None = None) -> int:
    args = parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name that the terminal cannot show must not end a run.
    try:
        execute(args)
    except KeyboardInterrupt:
        print("\nInterrupted. The same command goes on from here.", file=sys.stderr)
        return 130
    except (OdstError, OSError) as error:
        remedy = ". Check the path, its permissions and the free space." if isinstance(error, OSError) else ""
        print(f"Error: {error}{remedy}", file=sys.stderr)
        return 1
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and "memory" not in str(error):
            raise
        print("Error: out of memory. Lower batch_size or image_size with --set.", file=sys.stderr)
        return 1
    return 0
