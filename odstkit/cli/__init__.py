"""The `odstkit` command. It only prints; torch is imported only once a command needs it."""

import argparse
import io
import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import odstkit
from odstkit.cli.arguments import SOURCES, named, parser, settings_of, sweep_of
from odstkit.errors import OdstError, is_out_of_memory


def execute(args: argparse.Namespace) -> None:
    callback = odstkit.TensorBoard(args.tensorboard) if getattr(args, "tensorboard", None) else None
    if args.command in ("run", "compare"):
        options = {name: getattr(args, name) for name in (*SOURCES, "data", "out", "labels")} | settings_of(args.set)
        if args.command == "run":
            odstkit.run(args.manifest, args.method, seed=args.seed, callback=callback, **options)
            return
        from odstkit.figures.table import readable
        from odstkit.progress import say

        methods = [name.strip() for name in args.methods.split(",") if name.strip()]
        seeds = range(args.seed, args.seed + args.seeds)
        options |= {"seeds": seeds, "sweep": sweep_of(args.sweep), "callback": callback}
        table = odstkit.compare(args.manifest, methods, **options)
        say(readable(table).to_string(index=False))
    elif args.command == "resume":
        moved = {name: getattr(args, name) for name in (*SOURCES, "model", "second_look")}
        odstkit.resume(args.run, args.rounds, args.method, callback=callback, **moved)
    elif args.command == "find":
        start_search(args)
    elif args.command == "curate":
        from odstkit.api.serving import serve

        serve(args.dir, args.port, not args.no_browser)
    elif args.command == "grow":
        odstkit.grow(args.dir)
    elif args.command == "manifests":
        show_manifests(odstkit.list_manifests(*args.names, data=args.data))
    elif args.command == "download":
        for name in args.names:
            odstkit.download(name, args.data)
    elif args.command == "duplicates":
        verdicts = odstkit.duplicates(args.path, args.against, args.out, close=args.close)["verdict"]
        print(
            f"Duplicates: {sum(verdicts == 'duplicate'):,}. Undecided: {sum(verdicts == 'undecided'):,}. See {args.out}"
        )
    elif args.command == "report":
        print(f"Report: {odstkit.report(args.run)}")
    elif args.command == "inspect":
        show_source(args.path, args.json)
    elif args.command == "predict":
        options = {name: getattr(args, name) for name in ("accept", "method", "embeddings", "round")}
        table = odstkit.predict(args.run, args.path, args.out, **options)
        print(f"Accepted {table['accepted'].sum():,} of {len(table):,} images: {args.out}")
    elif args.command == "export":
        names = ("accept", "method", "format", "onnx", "embeddings", "round", "training_set")
        print(f"Exported to {odstkit.export(args.run, args.out, **{name: getattr(args, name) for name in names})}")
    elif args.command == "share":
        print(f"Shared in {odstkit.share(args.dir, args.out, images=args.images)}")
    elif args.command == "merge":
        odstkit.merge(args.copy, args.into)
    elif args.command == "unmerge":
        odstkit.unmerge(args.dir)
    elif args.command == "embed":
        odstkit.embed(args.path, args.out, **settings_of(args.set))
    elif args.command == "cache":
        show_cache(args.trim, args.all)
    elif args.command == "check":
        if not odstkit.check(args.out)["passed"]:
            raise OdstError("This machine failed the check. See the verdict above.")
    elif args.command == "labels":
        move_labels(args)
    else:
        from odstkit.api.lab import open_lab

        flags = {f"--port={args.port}": args.port, "--no-browser": args.no_browser}
        open_lab(Path(args.folder), [flag for flag, given in flags.items() if given])


def start_search(args: argparse.Namespace) -> None:
    from odstkit.curate.examples import Example
    from odstkit.figures.searches import summary
    from odstkit.remedies import command

    like = [Example(*named(each)) for each in args.like] or None
    text = {name or words: words for name, words in map(named, args.text)}
    search = odstkit.find(args.pool, like, text, out=args.out, labels=args.labels, **settings_of(args.set))
    print(f"{summary(search)}\nTo look through it: {command('curate', search.path)}")


def move_labels(args: argparse.Namespace) -> None:
    from odstkit.api.datasets import check_not_input
    from odstkit.api.merging import describe_conflicts
    from odstkit.curate.folder import SearchFolder, SearchLabels, is_search
    from odstkit.data.snapshot import saved_sources

    run = None if is_search(args.run) else odstkit.Run.open(args.run)
    labels = run.labels if run else SearchLabels(SearchFolder(args.run))
    check_not_input(args.target, *saved_sources(run.path) if run else SearchFolder(args.run).sources())
    if args.attach:
        if not Path(args.attach).expanduser().is_file():
            raise OdstError(f"{args.attach} does not exist. Check the path.")
        labels.attach(args.attach)
    if args.recover:
        print(f"Recovered {labels.recover():,} labels. A store that is not lost is left as it is.")
    if run and (args.attach or args.recover):
        run.notify()
    if args.source:
        pool = run.task.pool if run else odstkit.Search.open(args.run).pool
        print(f"Imported {labels.import_csv(args.source, pool):,} new labels.")
    if args.target:
        labels.export_csv(args.target)
    print(f"{len(labels.labels()):,} labels in {labels.path}")
    if conflicts := describe_conflicts(labels):
        print(conflicts)


def show_cache(trim: bool, everything: bool) -> None:
    from odstkit.storage.files import cache_root, size_text

    if everything and not trim:
        raise OdstError("--all says how much to trim. Give --trim too.")
    before = odstkit.cache_usage()
    table = odstkit.cache_usage(trim, everything=everything) if trim else before
    for what, source, rebuilding, size in table.itertuples(index=False):
        print(f"{size_text(size):>9}  {rebuilding:<10}  {what}{f': {source}' if source else ''}")
    freed = f", after trimming {size_text(before['bytes'].sum() - table['bytes'].sum())}" if trim else ""
    print(f"{size_text(table['bytes'].sum()):>9}  in {cache_root()}{freed}")
    print("The second column is how it would be to rebuild. --trim removes the quick, and --trim --all the slow too.")


def show_manifests(manifests: list[dict[str, Any]]) -> None:
    remedies: dict[str, None] = {}
    for manifest in manifests:
        states: dict[str, list[str]] = {"present": [], "missing": [], "optional, and missing": []}
        for need in manifest["needs"]:
            state = "present" if need["present"] else "optional, and missing" if need["optional"] else "missing"
            states[state].append(need["dataset"])
            remedies |= {} if need["present"] else {need["remedy"]: None}
        print(f"{manifest['name']}: {'needs data' if states['missing'] else 'ready'}\n    {manifest['description']}")
        print(*(f"    {state.capitalize()}: {', '.join(names)}\n" for state, names in states.items() if names), sep="")
    if remedies:
        print("What is missing belongs in the folder that --data or ODSTKIT_DATA names, or else in ./data.")
        print(*(f"    {remedy}" for remedy in remedies), sep="\n")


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
        if not is_out_of_memory(error):
            raise
        print("Error: out of memory. Lower batch_size or image_size with --set.", file=sys.stderr)
        return 1
    return 0
