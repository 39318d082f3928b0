from pathlib import Path
from zipfile import ZipFile

import numpy as np

from odstkit.storage.files import atomic, read_arrays, write_arrays


def test_a_folder_that_another_process_finishes_just_before_the_rename_is_kept(tmp_path, monkeypatch):
    target, rename = tmp_path / "made", Path.replace

    def overtaken(draft, path):
        target.mkdir(exist_ok=True)
        (target / "by").write_text("the other")
        return rename(draft, path)

    monkeypatch.setattr(Path, "replace", overtaken)
    with atomic(target) as draft:
        draft.mkdir()
        (draft / "by").write_text("this one")
    assert (target / "by").read_text() == "the other"
    assert not list(tmp_path.glob(".draft-*"))


def test_arrays_come_back_as_written_also_those_of_release_0_2_under_an_old_numpy():
    write_arrays(Path("new.npz"), {"rows": np.arange(3)})
    assert list(np.load("new.npz")) == ["rows"]
    with ZipFile("new.npz", "a") as archive, archive.open("allow_pickle.npy", "w") as stray:
        np.save(stray, False)
    assert list(read_arrays(Path("new.npz"))) == ["rows"]
