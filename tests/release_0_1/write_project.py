"""Write project.tar.xz: a tiny project as a user of release 0.1 would have left it. Its answers are simulated.

Run it from the tests folder, with release 0.1 (commit a45d112) installed:  python -m release_0_1.write_project
"""

import json
import os
import shutil
import tarfile
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
import torch
from helpers import photo, pictures
from odstkit.runs.labels import Label
from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

import odstkit
from odstkit.training import loop

ROOT = Path("/tmp/odstkit-0.1-project")
CLASSES = ["red", "=green", "blue"]
RECIPE = {"model": "backbone", "image_size": 14, "steps": 40, "lr": 0.03, "precision": "float32", "rounds": 1}
MANIFEST = """format = 1
size = 8
labelled = [{ source = "known", per_class = 4 }]
validation = [{ source = "known", per_class = 8 }]
test = [{ source = "known", per_class = 4 }]
ood_validation = [{ source = "other", count = 20 }]
pool = [{ source = "other", count = 60 }, { source = "known", count = "$relevant" }]
ood_test.grey = [{ source = "other", count = 10 }]
sources.known.path = "./known.npz"
sources.other.path = "./other.npz"
settings.relevant = 30
recipe = { model = "backbone", image_size = 14, steps = 40, lr = 0.03, precision = "float32", rounds = 1, alpha = 0.8 }
"""


def write_inputs():
    seeds = iter(range(1000))
    for label, name in enumerate(CLASSES):
        Path("birds", name).mkdir(parents=True)
        for number in range(12):
            photo(label, next(seeds), (20, 16)).save(f"birds/{name}/{number}.jpg", quality=95)
    Path("roll").mkdir()
    for number in range(120):
        label = number % 3 if number < 45 else 3
        photo(label, next(seeds), (16, 20)).save(f"roll/{label}-{number}.jpg")
    photo(0, 0, (20, 16)).save("roll/copy.png")
    Path("roll/broken.jpg").write_text("<html>")
    labels = np.arange(78) % 3
    np.savez("known.npz", images=pictures(labels, size=8), labels=np.array(CLASSES)[labels])
    np.savez("other.npz", images=pictures(np.full(90, 3), 1, size=8), labels=["grey"] * 90)
    Path("tiny.toml").write_text(MANIFEST)
    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=14, patch_size=7)
    Dinov2Model(config).save_pretrained("backbone")
    BitImageProcessor(size={"shortest_edge": 16}, crop_size={"height": 14, "width": 14}).save_pretrained("backbone")


def answer(run, rows, drawn, answer, names=None):
    pool, rows = run.task.pool, np.asarray(rows)
    given = zip(pool.hashes_at(rows).tolist(), pool.ids_at(rows), names or [None] * len(rows), strict=True)
    return run.labels.add(Label(content, id, drawn, answer, name) for content, id, name in given)


def write_results():
    run = odstkit.run(labelled="birds", pool="roll", folds=2, **RECIPE | {"rounds": 0})
    chosen = run.select(0).index
    answer(run, chosen[:2], "review", "ood")
    answer(run, chosen[2:4], "flag", "mistake")
    answer(run, chosen[3:4], "flag", "withdrawn")
    answer(run, chosen[4:5], "review", "relevant", ["blue"])
    run.labels.undo(answer(run, chosen[5:6], "review", "ood"))
    answer(run, [110, 111, 112], "random", "ood")
    answer(run, [113], "random", "unsure")
    run = odstkit.resume(run, rounds=1)
    audit = odstkit.Audit.draw(run, 5)
    answer(run, audit.rows[:4], "audit", "relevant", [run.classes[label] for label in audit.label[:4]])
    answer(run, audit.rows[4:], "audit", "ood")
    odstkit.export(run, "found")
    run.labels.export_csv("answers.csv")
    runs = [run, odstkit.run("tiny.toml", "odst+"), odstkit.run("tiny.toml", "pseudo-label")]

    def stop_in_the_student(trainer, number, step=loop.Trainer.step):
        if trainer.folder.name == "round-1" and number == 20:
            raise KeyboardInterrupt
        step(trainer, number)

    loop.SAVE_SECONDS, loop.Trainer.step = 0, stop_in_the_student
    with suppress(KeyboardInterrupt):
        odstkit.run("tiny.toml", "nsst")
    return {
        "labels": [list(label) for label in run.labels.labels()],
        "audit": str(audit),
        "predictions": odstkit.predict(run, "roll").to_dict("list"),
        "pool": run.task.pool.ids,
        "validation": run.task.validation.ids,
        "selections": {each.path.relative_to(ROOT).as_posix(): each.select(each.best).index.tolist() for each in runs},
    }


if __name__ == "__main__":
    assert odstkit.__version__ == "0.1.0"
    shutil.rmtree(ROOT, ignore_errors=True)
    ROOT.mkdir()
    os.environ["ODSTKIT_CACHE"] = str(ROOT / "cache")
    with chdir(ROOT):
        write_inputs()
        Path("expected.json").write_text(json.dumps(write_results()))
        for page in Path().glob("runs/*/*/report.html"):
            page.write_text(page.read_text().partition("<h2>")[0])  # Its plots would be most of the archive.
    with tarfile.open(Path(__file__).with_name("project.tar.xz"), "w:xz") as archive:
        archive.add(ROOT, ".")
