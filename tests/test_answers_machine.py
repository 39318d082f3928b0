"""Any mix of answering, undoing, flagging, changing classes, moving and exporting, against a plain model."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from helpers import answer, contents, photo
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import odstkit
from odstkit import Run
from odstkit.labels.answers import Answer, Label
from odstkit.labels.feedback import Feedback

POOL = 8
ROWS, COLOURS = st.integers(0, POOL - 1), st.integers(0, 3)
SETTINGS = {"model": "small-cnn", "image_size": 8, "steps": 4, "rounds": 0, "purity": None, "alpha": 0.1}


@dataclass
class Act:
    """Classes are known here by their colour, which no renaming changes."""

    action: int
    row: int
    kind: str
    colour: int | None
    sought: frozenset[int]


class Project(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp(dir=self.root))
        os.chdir(self.home)
        self.labelled, self.names, self.acts, self.runs = "known", {}, [], 0
        Path("pool").mkdir()
        for row in range(POOL):
            photo(row % 4, row, (8, 8)).save(f"pool/{row}.png")
        self.write_class(0), self.write_class(1)
        self.start()

    def write_class(self, colour):
        self.names[colour] = f"class {colour}"
        Path(self.labelled, self.names[colour]).mkdir(parents=True)
        for number in range(4):
            photo(colour, 100 + 4 * colour + number, (8, 8)).save(f"{self.labelled}/class {colour}/{number}.png")

    def start(self):
        self.runs += 1
        task = odstkit.load_task(labelled=self.labelled, pool="pool", copies="exact", precision="float32", **SETTINGS)
        self.run = Run(task, "plain", out=f"runs/{self.runs}")

    def note(self, action, row, kind, colour=None):
        self.acts.append(Act(action, row, kind, colour, frozenset(self.names)))

    def some_class(self, number):
        return sorted(self.names)[number % len(self.names)]

    @rule(row=ROWS, number=COLOURS)
    def confirm(self, row, number):
        colour = self.some_class(number)
        self.note(answer(self.run, [row], "relevant", self.names[colour]), row, "confirm", colour)

    @rule(row=ROWS)
    def reject(self, row):
        self.note(answer(self.run, [row], "ood"), row, "bar")

    @rule(row=ROWS)
    def flag(self, row):
        self.note(answer(self.run, [row], "mistake", drawn="flag"), row, "bar")

    @rule(row=ROWS, number=COLOURS)
    def save_unmarked(self, row, number):
        """As a page does that was opened before the image's last answer. It changes nothing."""
        if any(act.row == row and act.kind != "nothing" and act.sought == set(self.names) for act in self.acts):
            content = int(self.run.task.pool.hashes_at(np.array([row]))[0])
            label = Label(content, f"{row}.png", "review", "relevant", self.names[self.some_class(number)])
            action = self.run.labels.add([Answer(label, marked=False)])
            self.note(action, row, "nothing")

    @precondition(lambda self: self.acts)
    @rule()
    def undo(self):
        self.run.labels.undo(self.acts.pop().action)

    @precondition(lambda self: len(self.names) < 4)
    @rule()
    def add_class(self):
        self.write_class(len(self.names))
        self.start()

    @rule(number=COLOURS)
    def rename_class(self, number):
        colour, name = self.some_class(number), f"{'az'[self.runs % 2]} name {self.runs}"
        Path(self.labelled, self.names[colour]).rename(Path(self.labelled, name))
        self.names[colour] = name
        self.start()

    @rule()
    def rename_labelled_folder(self):
        self.labelled = str(Path(self.labelled).rename(f"known-{self.runs}"))
        self.start()

    @rule()
    def move_everything(self):
        os.chdir(self.root)
        self.home = self.home.rename(f"{self.home}m")
        os.chdir(self.home)
        self.start()

    def expected(self, row):
        """The class that the image is confirmed as, and those that it may not be given."""
        colour, barred = None, set()
        for act in (act for act in self.acts if act.row == row):
            if act.kind == "confirm":
                colour, barred = act.colour, set(act.sought - {act.colour})
            elif act.kind == "bar":
                colour, barred = None, barred | act.sought
        return self.names.get(colour), {self.names[each] for each in barred}

    @rule()
    def export(self):
        run = self.run.fit()
        table = pd.read_csv(odstkit.export(run, "out") / "selection.csv")
        found = {int(id.removesuffix(".png")): name for id, name in zip(table["id"], table["label"], strict=True)}
        for row in range(POOL):
            name, barred = self.expected(row)
            assert found.get(row) not in barred and name in (None, found.get(row))
        assert {f"images/{name}" for name in contents("out/images")} == set(table["file"])

    @invariant()
    def no_answer_is_lost(self):
        history = self.run.labels.history()
        assert [each.label.id for each in history] == [f"{act.row}.png" for act in self.acts]
        verdicts = Feedback.of(history, self.run.task).verdicts
        assert {row: (each.name, each.barred) for row, each in verdicts.items()} == {
            act.row: self.expected(act.row) for act in self.acts
        }

    def teardown(self):
        os.chdir(self.root)
        shutil.rmtree(self.home)


def test_no_answer_is_lost_and_no_rejected_image_is_exported(tmp_path, no_model):
    Project.root = tmp_path
    budget = settings(max_examples=25, stateful_step_count=25, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(Project, settings=budget)
