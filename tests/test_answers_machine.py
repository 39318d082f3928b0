"""Any mix of answering, changing originals and classes, sharing and exporting, against a plain model of the answers."""

import os
import shutil
import tempfile
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from helpers import answer, photo, tag
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from PIL import Image

import odstkit
from odstkit import Run, Search
from odstkit.labels import Feedback

POOL, SIZE = 6, (16, 16)
ANY = st.integers(0, 11)
ANSWERS = st.lists(st.tuples(ANY, st.none() | ANY), min_size=1, max_size=4)
"""Each is an image, and a class or None for none of them."""


@dataclass
class Project:
    """A class is a set of parts, each named by a number that nothing changes. A fact is about one part."""

    folder: str
    classes: dict[str, set[int]] = field(default_factory=dict)
    removed: dict[str, set[int]] = field(default_factory=dict)
    facts: dict[tuple[int, int], bool] = field(default_factory=dict)
    """By picture and part."""

    def verdict(self, picture):
        """The classes that it is confirmed as, and those that it is rejected for."""
        said = {name: {self.facts.get((picture, part)) for part in parts} for name, parts in self.classes.items()}
        confirmed = {name for name in said if True in said[name]}
        return confirmed, {name for name in said if False in said[name]} - confirmed

    def facts_of(self, picture, name):
        names = [name] if name else self.classes
        return {(picture, part): bool(name) for each in names for part in self.classes[each]}


def pick(values, number):
    return sorted(values)[number % len(values)]


def pixels(path):
    with Image.open(path) as image:
        return image.tobytes()


class Machine(RuleBasedStateMachine):
    """`result` is the search or the run of `project`."""

    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp(dir=self.root))
        os.chdir(self.home)
        self.numbers, self.pictures, self.files, self.exported = count(), {}, {}, set()
        Path("pool").mkdir()
        for _ in range(POOL):
            self.put(f"{len(self.files)}.jpg")
        self.project, self.other = self.new_project("first"), None
        self.result = self.open()

    def put(self, name, picture=None):
        self.files[name] = next(self.numbers) if picture is None else picture
        photo(self.files[name] % 4, self.files[name], SIZE).save(f"pool/{name}")
        os.utime(f"pool/{name}", (0, 1e9 + next(self.numbers)))
        self.pictures[pixels(f"pool/{name}")] = self.files[name]

    def reopen(self):
        self.result = self.open()

    def give(self, result, answers):
        """Returns the facts that they state."""
        facts = {}
        for image, number in answers:
            id, name = pick(self.files, image), None if number is None else pick(self.project.classes, number)
            self.answer(result, id, name)
            facts |= self.project.facts_of(self.files[id], name)
        return facts

    @initialize(usual=st.booleans())
    def begin_with_an_export(self, usual):
        self.answer_and_export([(0, 0), (1, 1), (2, 0), (3, None)], usual)

    @rule(answers=ANSWERS)
    def answer_some(self, answers):
        self.project.facts |= self.give(self.result, answers)

    @precondition(lambda self: len(self.files) > 3)
    @rule(image=ANY)
    def delete_original(self, image):
        name = pick(self.files, image)
        Path("pool", name).unlink()
        del self.files[name]
        self.reopen()

    @rule(image=ANY)
    def replace_original(self, image):
        self.put(pick(self.files, image))
        self.reopen()

    @rule()
    def tag_originals(self):
        for name in self.files:
            tag(Path("pool", name), f"tag {next(self.numbers)}")
        self.reopen()

    @rule()
    def swap_pool(self):
        for name in list(self.files):
            self.put(name)
        self.reopen()

    @rule(number=ANY)
    def grow(self, number):
        """With a new picture, or with one that was there before."""
        gone = set(self.pictures.values()) - set(self.files.values())
        self.put(f"new-{next(self.numbers)}.jpg", pick(gone, number) if gone else None)
        odstkit.grow(self.result if isinstance(self.result, Search) else self.result.fit())
        self.reopen()

    @precondition(lambda self: len(self.project.classes) < 4)
    @rule()
    def add_class(self):
        part = 1000 + next(self.numbers)
        self.project.classes[f"class {part}"] = {part}
        self.add(f"class {part}", part)

    @rule(number=ANY)
    def rename_class(self, number):
        old, new = pick(self.project.classes, number), f"{'az'[number % 2]} name {next(self.numbers)}"
        self.project.classes[new] = self.project.classes.pop(old)
        self.rename(old, new)

    @precondition(lambda self: len(self.project.classes) > self.fewest_classes)
    @rule(first=ANY, second=ANY)
    def merge_classes(self, first, second):
        name = pick(self.project.classes, first)
        parts = self.project.classes.pop(name)
        into = pick(self.project.classes, second)
        self.project.classes[into] |= parts
        self.merge(name, into)

    @precondition(lambda self: len(self.project.classes) > self.fewest_classes)
    @rule(number=ANY)
    def remove_class(self, number):
        name = pick(self.project.classes, number)
        self.project.removed[name] = self.project.classes.pop(name)
        self.remove(name)

    @precondition(lambda self: self.project.removed)
    @rule(number=ANY)
    def add_class_again(self, number):
        name = pick(self.project.removed, number)
        self.project.classes[name] = self.project.removed.pop(name)
        self.restore(name)

    @rule()
    def turn_to_the_other_project(self):
        """It has the same pool, and began from the same photos."""
        self.project, self.other = self.other or self.new_project("second"), self.project
        self.reopen()

    @rule(ours=ANSWERS, theirs=ANSWERS, undone=st.booleans())
    def share_and_merge(self, ours, theirs, undone):
        path = odstkit.share(self.result, f"shared-{next(self.numbers)}")
        copy = type(self.result).open(path.rename(path.with_name(f"{path.name}-moved")))
        our_facts, their_facts = self.give(self.result, ours), self.give(copy, theirs)
        odstkit.merge(self.result, into=copy)
        odstkit.merge(copy, into=self.result)
        assert self.verdicts(copy) == self.verdicts(self.result)
        self.project.facts |= our_facts
        if undone:
            odstkit.unmerge(self.result)
        else:  # Until a conflict is settled, the confirmation holds.
            self.project.facts |= {key: said or our_facts.get(key, False) for key, said in their_facts.items()}
        shutil.rmtree(copy.path)

    @rule()
    def move_everything(self):
        os.chdir(self.root)
        self.home = self.home.rename(f"{self.home}m")
        os.chdir(self.home)
        self.reopen()

    @rule(answers=ANSWERS, usual=st.booleans())
    def answer_and_export(self, answers, usual):
        self.answer_some(answers)
        result = self.result if isinstance(self.result, Search) else self.result.fit()
        out = odstkit.export(result, None if usual else f"exports/chosen-{self.project.folder}")
        table = pd.read_csv(out / "selection.csv")
        assert set(table["file"]) == {file.relative_to(out).as_posix() for file in out.glob("images/*/*")}
        held = {(self.pictures[pixels(out / file)], name) for file, name in table[["file", "label"]].values}
        assert not {(picture, name) for picture, name in held if name in self.project.verdict(picture)[1]}
        assert {(each, name) for each in self.files.values() for name in self.project.verdict(each)[0]} <= held
        self.every_exported_picture_has_a_copy()
        self.exported = self.copies()

    def verdicts(self, result):
        subject = result.result() if isinstance(result, Search) else result.task
        found = Feedback.of(result.labels.history(), subject).verdicts
        verdicts = {subject.pool.ids[row]: (set(each.names), set(each.barred)) for row, each in found.items()}
        return {id: verdicts.get(id, (set(), set())) for id in self.files}

    @invariant()
    def no_answer_is_lost_or_moved(self):
        assert self.verdicts(self.result) == {id: self.project.verdict(each) for id, each in self.files.items()}

    @invariant()
    def every_exported_picture_has_a_copy(self):
        assert self.exported <= self.copies() | set(self.files.values())

    def copies(self):
        return {self.pictures[pixels(file)] for file in Path("exports").rglob("*.jpg")}

    def teardown(self):
        os.chdir(self.root)
        shutil.rmtree(self.home)


class Searches(Machine):
    fewest_classes = 1

    def new_project(self, folder):
        odstkit.find("pool", {"class": photo(0, 999, SIZE)}, out=f"searches/{folder}", **self.encoder)
        return Project(folder, {"class": {999}})

    def open(self):
        return Search.open(f"searches/{self.project.folder}")

    def answer(self, search, id, name):
        search.answer({id: name})

    @rule(answers=ANSWERS)
    def answer_and_undo(self, answers):
        self.give(self.result, answers)
        for _ in answers:
            self.result.undo()

    @precondition(lambda self: len(self.project.classes) > 1)
    @rule()
    def merge_classes_and_undo(self):
        self.result.merge(*sorted(self.project.classes)[:2])
        self.result.undo()

    def add(self, name, part):
        self.result.add(name, like=photo(part % 3, part, SIZE))

    def rename(self, old, new):
        self.result.rename(old, new)

    def merge(self, name, into):
        self.result.merge(name, into)

    def remove(self, name):
        self.result.remove(name)

    def restore(self, name):
        self.result.add(name)


class Runs(Machine):
    fewest_classes = 2
    recipe = {"model": "small-cnn", "image_size": 8, "steps": 2, "rounds": 0, "purity": None, "precision": "float32"}

    def new_project(self, folder):
        for part in (998, 999):
            self.write_class(Path(folder, f"class {part}"), part)
        return Project(folder, {f"class {part}": {part} for part in (998, 999)})

    def write_class(self, folder, part):
        folder.mkdir(parents=True)
        for number in range(4):
            photo(part % 3, 10 * part + number, SIZE).save(folder / f"{part}-{number}.png")

    def open(self):
        return Run(odstkit.load_task(labelled=self.project.folder, pool="pool", copies="exact", **self.recipe), "plain")

    def answer(self, run, id, name):
        return answer(run, [run.task.pool.ids.index(id)], "relevant" if name else "ood", name)

    @rule(image=ANY)
    def reject_and_undo(self, image):
        self.result.labels.undo(self.answer(self.result, pick(self.files, image), None))

    @rule()
    def rename_labelled_folder(self):
        self.project.folder = str(Path(self.project.folder).rename(f"known-{next(self.numbers)}"))
        self.reopen()

    def add(self, name, part):
        self.write_class(Path(self.project.folder, name), part)
        self.reopen()

    def rename(self, old, new):
        Path(self.project.folder, old).rename(Path(self.project.folder, new))
        self.reopen()

    def merge(self, name, into):
        shutil.copytree(Path(self.project.folder, name), Path(self.project.folder, into), dirs_exist_ok=True)
        shutil.rmtree(Path(self.project.folder, name))
        self.reopen()

    def remove(self, name):
        self.rename(name, f".{name}")

    def restore(self, name):
        self.rename(f".{name}", name)


@pytest.mark.parametrize("machine", [Searches, Runs])
def test_no_answer_or_exported_picture_is_lost_and_no_rejected_one_is_exported(machine, tmp_path, backbone, no_model):
    machine.root, machine.encoder = tmp_path, {"model": backbone, "precision": "float32"}
    unshrunk = settings(phases=[Phase.generate], suppress_health_check=list(HealthCheck))  # Shrinking takes minutes.
    budget = settings(unshrunk, max_examples=10, stateful_step_count=20)
    run_state_machine_as_test(machine, settings=budget)
