"""One function for each command, with the command's name. Each imports what it needs, so that --help stays quick."""

import json
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import odstkit
from odstkit.cli.arguments import SOURCES, name_and_value, path_and_box, settings_of, sweep_of
from odstkit.errors import OdstError
from odstkit.remedies import command


def _options(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names}


def _training_options(args: Namespace, *names: str) -> dict[str, Any]:
    """The options that run, compare and resume share, and those in `names`."""
    callback = odstkit.TensorBoard(args.tensorboard) if args.tensorboard else None
    return _options(args, *SOURCES, *names) | {"callback": callback}


def find(args: Namespace) -> None:
    from odstkit.curate.examples import Example
    from odstkit.figures.searches import summary

    like = [Example(name, *path_and_box(path)) for name, path in map(name_and_value, args.like)] or None
    text = {name or words: words for name, words in map(name_and_value, args.text)}
    if args.no_limit and (args.folder or args.since or args.until):
        raise OdstError("--no-limit lifts the limit, and --folder, --since and --until set one. Give only one kind.")
    options = _options(args, "out", "labels", "since", "until") | settings_of(args.set)
    options["folders"] = [] if args.no_limit else args.folder or None
    if args.event_gap is not None:
        options["event_gap"] = args.event_gap
    search = odstkit.find(args.pool, like, text, **options)
    print(f"{summary(search)}\nTo look through it: {command('curate', search.path)}")


def run(args: Namespace) -> None:
    options = _training_options(args, "data", "out", "labels", "seed") | settings_of(args.set)
    odstkit.run(args.manifest, args.method, **options)


def compare(args: Namespace) -> None:
    from odstkit.progress import say

    methods = [name.strip() for name in args.methods.split(",") if name.strip()]
    seeds = range(args.seed, args.seed + args.seeds)
    options = _training_options(args, "data", "out", "labels", "job", "list_jobs", "train") | settings_of(args.set)
    table = odstkit.compare(args.manifest, methods, seeds=seeds, sweep=sweep_of(args.sweep), **options)
    if args.list_jobs:
        print(*(f"{job}\t{method}\tseed {seed}" for job, method, seed in table.itertuples(index=False)), sep="\n")
        print(f"Jobs: {len(table)}, from --job 0 to --job {len(table) - 1}.", file=sys.stderr)
    elif args.job is None:
        from odstkit.figures.table import readable

        say(readable(table).to_string(index=False))


def resume(args: Namespace) -> None:
    odstkit.resume(args.run, args.rounds, args.method, **_training_options(args, "model", "second_look"))


def curate(args: Namespace) -> None:
    from odstkit.api.serving import serve

    serve(args.dir, args.port, not args.no_browser)


def lab(args: Namespace) -> None:
    from odstkit.api.lab import open_lab

    flags = {f"--port={args.port}": args.port, "--no-browser": args.no_browser}
    open_lab(Path(args.folder), [flag for flag, given in flags.items() if given])


def export(args: Namespace) -> None:
    options = _options(args, "accept", "method", "format", "onnx", "embeddings", "round", "training_set")
    print(f"Exported to {odstkit.export(args.dir, args.out, **options)}")


def predict(args: Namespace) -> None:
    table = odstkit.predict(args.dir, args.path, args.out, **_options(args, "accept", "method", "embeddings", "round"))
    print(f"Accepted {table['accepted'].sum():,} of {len(table):,} images: {args.out}")


def report(args: Namespace) -> None:
    print(f"Report: {odstkit.report(args.dir)}")


def grow(args: Namespace) -> None:
    odstkit.grow(args.dir)


def share(args: Namespace) -> None:
    print(f"Shared in {odstkit.share(args.dir, args.out, images=args.images)}")


def merge(args: Namespace) -> None:
    odstkit.merge(args.copy, args.into)


def unmerge(args: Namespace) -> None:
    odstkit.unmerge(args.dir)


def labels(args: Namespace) -> None:
    from odstkit.api.datasets import check_not_input
    from odstkit.api.merging import say_conflicts
    from odstkit.curate.folder import SearchFolder, SearchLabels, is_search
    from odstkit.data.snapshot import saved_sources

    run = None if is_search(args.dir) else odstkit.Run.open(args.dir)
    store = run.labels if run else SearchLabels(SearchFolder(args.dir))
    sources = saved_sources(run.path) if run else SearchFolder(args.dir).sources()
    check_not_input(args.target, *sources)
    if args.attach:
        if not Path(args.attach).expanduser().is_file():
            raise OdstError(f"{args.attach} does not exist. Check the path.")
        store.attach(args.attach)
    if args.recover:
        print(f"Recovered {store.recover():,} labels. A store that is not lost is left as it is.")
    if run and (args.attach or args.recover):
        run.notify()
    if args.source:
        pool = run.task.pool if run else odstkit.Search.open(args.dir).pool
        print(f"Imported {store.import_csv(args.source, pool):,} new labels.")
    if args.target:
        store.export_csv(args.target)
    print(f"{len(store.labels()):,} labels in {store.path}")
    say_conflicts(store)


def manifests(args: Namespace) -> None:
    remedies = []
    for manifest in odstkit.list_manifests(*args.names, data=args.data):
        states: dict[str, list[str]] = {"Present": [], "Missing": [], "Optional, and missing": []}
        for need in manifest["needs"]:
            if need["present"]:
                states["Present"].append(need["dataset"])
            else:
                states["Optional, and missing" if need["optional"] else "Missing"].append(need["dataset"])
                remedies.append(need["remedy"])
        print(f"{manifest['name']}: {'needs data' if states['Missing'] else 'ready'}\n    {manifest['description']}")
        print(*(f"    {state}: {', '.join(names)}\n" for state, names in states.items() if names), sep="")
    if remedies:
        print("What is missing belongs in the folder that --data or ODSTKIT_DATA names, or else in ./data.")
        print(*(f"    {remedy}" for remedy in dict.fromkeys(remedies)), sep="\n")


def download(args: Namespace) -> None:
    for name in args.names:
        odstkit.download(name, args.data)


def inspect(args: Namespace) -> None:
    with redirect_stdout(sys.stderr):
        found = odstkit.inspect(args.path)
    if args.json:
        print(json.dumps(found, indent=1))
        return
    lines = [f"{found['images']:,} images, {len(found['classes']):,} classes, {len(found['skipped']):,} skipped"]
    lines += [f"{count:>9,}  {name}" for name, count in found["classes"].items()]
    print("\n".join(lines + [f"  skipped  {entry['path']}: {entry['reason']}" for entry in found["skipped"]]))


def duplicates(args: Namespace) -> None:
    verdicts = odstkit.duplicates(args.path, args.against, args.out, close=args.close)["verdict"]
    print(f"Duplicates: {sum(verdicts == 'duplicate'):,}. Undecided: {sum(verdicts == 'undecided'):,}. See {args.out}")


def embed(args: Namespace) -> None:
    odstkit.embed(args.path, args.out, **settings_of(args.set))


def cache(args: Namespace) -> None:
    from odstkit.storage.files import cache_root, size_text

    if args.all and not args.trim:
        raise OdstError("--all says how much to trim. Give --trim too.")
    before = odstkit.cache_usage()
    table = odstkit.cache_usage(trim=True, everything=args.all) if args.trim else before
    for what, source, rebuilding, size in table.itertuples(index=False):
        print(f"{size_text(size):>9}  {rebuilding:<10}  {what}{f': {source}' if source else ''}")
    freed = f", after trimming {size_text(before['bytes'].sum() - table['bytes'].sum())}" if args.trim else ""
    print(f"{size_text(table['bytes'].sum()):>9}  in {cache_root()}{freed}")
    print("The second column is the time to rebuild. --trim removes what is quick, and --trim --all what is slow too.")


def check(args: Namespace) -> None:
    if not odstkit.check(args.out)["passed"]:
        raise OdstError("This machine failed the check. See the verdict above.")
