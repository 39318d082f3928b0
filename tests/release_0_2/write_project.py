"""Write project.tar.xz: a tiny project as a user of release 0.2 would have left it. Its answers are simulated.

Run it from the tests folder, with release 0.2 (commit d123ab6) installed:  python -m release_0_2.write_project
"""

import json
import os
import shutil
import tarfile
from contextlib import chdir, suppress
from pathlib import Path

from helpers import answer, photo
from release_0_1.write_project import RECIPE, write_inputs

import odstkit
from odstkit.training import loop

ROOT = Path("/tmp/odstkit-0.2-project")
NAMES = {"0": "red", "1": "=green", "2": "blue"}


def write_runs():
    run = odstkit.run(labelled="birds", pool="roll", folds=2, **RECIPE | {"rounds": 0})
    chosen = run.select(0).index
    answer(run, chosen[:2], "ood")
    answer(run, chosen[2:3], "mistake", "=green", drawn="flag")
    answer(run, chosen[4:5], "relevant", "blue")
    run.labels.undo(answer(run, chosen[5:6], "ood"))
    answer(run, [110, 111, 112], "ood", drawn="random")
    answer(run, [113], "unsure", drawn="random")
    run = odstkit.resume(run, rounds=1)
    audit = odstkit.Audit.draw(run, 3)
    for row, label in zip(audit.rows, audit.label, strict=True):
        answer(run, [row], "relevant", run.classes[label], drawn="audit")
    photo(0, 900, (16, 20)).save("roll/0-later.jpg")
    odstkit.grow(run)
    odstkit.export(run, "found")
    run.labels.export_csv("answers.csv")
    for name in NAMES.values():
        Path("few", name).mkdir(parents=True)
        for number in range(2):
            photo(list(NAMES.values()).index(name), 800 + number, (20, 16)).save(f"few/{name}/{number}.jpg")
    runs = [run, odstkit.run(labelled="few", pool="roll", **RECIPE), odstkit.run("tiny.toml", "odst+")]

    def stop_in_the_student(trainer, number, step=loop.Trainer.step):
        if trainer.folder.name == "round-1" and number == 20:
            raise KeyboardInterrupt
        step(trainer, number)

    loop.SAVE_SECONDS, loop.Trainer.step = 0, stop_in_the_student
    with suppress(KeyboardInterrupt):
        odstkit.run("tiny.toml", purity=0.8, folds=2)
    return {
        "labels": [list(label) for label in run.labels.labels()],
        "audit": str(audit),
        "predictions": odstkit.predict(run, "roll").to_dict("list"),
        "selections": {each.path.relative_to(ROOT).as_posix(): each.select(each.best).index.tolist() for each in runs},
    }


def write_search():
    photo(2, 700, (20, 16)).save("example.jpg")
    encoder = {"model": "backbone", "image_size": 14, "precision": "float32"}
    search = odstkit.find("roll", like={"sky": "example.jpg"}, out="searches/sky", **encoder)
    for _ in range(2):
        search.answer({id: "sky" if id.startswith("2-") else None for id in search.page(size=8)["id"]})
    search.rename("sky", "azure")
    odstkit.export(search, "searched", onnx=False, embeddings=True)
    odstkit.embed("roll", out="roll.npz", **encoder)
    return {
        "search_labels": [list(label) for label in search.labels.labels()],
        "search_scores": json.loads(search.scores.to_json(orient="columns")),
    }


if __name__ == "__main__":
    assert odstkit.__version__ == "0.2.0"
    shutil.rmtree(ROOT, ignore_errors=True)
    ROOT.mkdir()
    os.environ["ODSTKIT_CACHE"] = str(ROOT / "cache")
    with chdir(ROOT):
        write_inputs()
        Path("expected.json").write_text(json.dumps(write_runs() | write_search()))
        for page in Path().glob("runs/*/*/report.html"):
            page.write_text(page.read_text().partition("<h2>")[0])  # Its plots would be most of the archive.
    with tarfile.open(Path(__file__).with_name("project.tar.xz"), "w:xz") as archive:
        archive.add(ROOT, ".")
