"""Only an edit that can change a result makes a new run, and any such edit does."""

import importlib
import sys
from pathlib import Path

import pytest

from odstkit import Run
from odstkit.methods import find_method
from odstkit.runs import migrations
from odstkit.storage import code_digests
from odstkit.storage.files import read_json, write_json

METHOD = """
import odstkit

class Mine(odstkit.Method):
    streams = {"known": odstkit.Stream("labelled")}

    def loss(self, model, batch, step):
        # One comment.
        return model(batch["known"].strong).square().mean()
"""


@pytest.fixture
def edit(monkeypatch):
    def edit(module, old, new):
        source = code_digests.SOURCES[f"odstkit.{module}"].decode()
        assert old in source
        monkeypatch.setitem(code_digests.SOURCES, f"odstkit.{module}", source.replace(old, new, 1).encode())

    return edit


@pytest.mark.parametrize(
    ("module", "old", "new", "changed"),
    [
        ("training.loop", "\nimport ", "\n# A comment.\n\nimport ", []),
        ("training.loop", '"""', '"""More words. ', []),
        ("methods.odst", '"""', '"""More words. ', []),
        ("labels.store", "\nimport ", "\nEDITED = 1\nimport ", []),
        ("figures.plots", "\nimport ", "\nEDITED = 1\nimport ", []),
        ("methods.fixmatch", "\nclass ", "\nEDITED = 1\nclass ", ["fixmatch"]),
        *(
            (module, "\nimport ", "\nEDITED = 1\nimport ", ["odst", "fixmatch"])
            for module in ("training.loop", "embeddings.given", "labels.feedback", "runs.models")
        ),
    ],
)
def test_an_edit_of_odstkit_counts_for_the_methods_that_run_on_it(edit, module, old, new, changed):
    before = {name: code_digests.code_digests(find_method(name)) for name in ("odst", "fixmatch")}
    edit(module, old, new)
    assert [name for name in before if code_digests.code_digests(find_method(name)) != before[name]] == changed


def test_a_comment_finds_the_old_run_and_broken_embeddings_do_not(task, edit):
    first = Run(task, "plain", steps=2)
    first.train(0)
    edit("training.loop", "\nimport ", "\n# A comment.\nimport ")
    assert Run(task, "plain", steps=2).path == first.path
    edit("embeddings.given", "\nimport ", "\nEDITED = 1\nimport ")
    assert Run(task, "plain", steps=2).path != first.path


def test_a_comment_in_ones_own_method_is_no_edit_and_its_run_of_release_0_2_is_found(task, monkeypatch):
    def method(source):
        Path("commented.py").write_text(source)
        sys.modules.pop("commented", None)
        importlib.invalidate_caches()
        return importlib.import_module("commented").Mine

    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    first = Run(task, method(METHOD), steps=2)
    first.train(0)
    assert Run(task, method(METHOD.replace("One comment", "Another comment")), steps=2).path == first.path
    with_comments = migrations.digest_with_comments(method(METHOD))
    write_json(first.path / "run.json", read_json(first.path / "run.json") | {"code": with_comments})
    assert Run(task, method(METHOD), steps=2).path == first.path
