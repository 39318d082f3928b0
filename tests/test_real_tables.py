"""Tables from other computers and from labelling tools, and answers that a person typed."""

import tracemalloc
from pathlib import Path

import pytest
from test_ordinary_inputs import SMALL, fill, labels_of, save

import odstkit
from odstkit import LabelStore, OdstError
from odstkit.data import tables
from odstkit.labels.tables import read_answers

FOX, DEER = "site/0.jpg", "site/1.jpg"


def table(*lines):
    Path("t.csv").write_text("\n".join(lines) + "\n", "utf-8")
    return "t.csv"


@pytest.mark.parametrize("header", ["id,image,label", "ID,source,choice"])
@pytest.mark.parametrize("folder", ["", "images/"])
@pytest.mark.parametrize(
    "start", ["Z:\\upload\\1\\", "/home/ann/set/", "/data/upload/3/0a1b2c3d-", "https://example.org/my%20set/", ""]
)
def test_row_numbers_are_not_files_and_paths_match_by_their_ending(header, folder, start):
    labels = {f"{number}.jpg": name for number, name in enumerate(["cat", "dog", "owl"])}
    save(*(folder + name for name in labels))
    rows = (f"{row},{start}{name},{label}" for row, (name, label) in enumerate(labels.items(), 1))
    assert labels_of(table(header, *rows)) == {folder + name: label for name, label in labels.items()}


def test_row_numbers_do_not_stand_in_for_files_that_are_missing():
    save("1.jpg", "2.jpg")
    with pytest.raises(OdstError, match="None of the paths"):
        labels_of(table("id,image,label", "1,Z:/a.jpg,cat", "2,Z:/b.jpg,dog"))


def test_numbers_that_name_the_files_still_do():
    save("4711.jpg")
    assert labels_of(table("id,url,label", "4711,https://example.org/large.jpg,cat")) == {"4711.jpg": "cat"}


@pytest.mark.parametrize(
    ("rows", "wanted"),
    [
        (["Z:/x/a/7.jpg,cat", "Z:/x/b/7.jpg,dog"], {"a/7.jpg": "cat", "b/7.jpg": "dog"}),
        (["Z:/x/a/7.jpg,cat", "Z:/x/gone/8.jpg,dog"], {"a/7.jpg": "cat"}),
        (["a/7.jpg,cat", "8.jpg,dog", "/x/gone/8.jpg,dog"], {"a/7.jpg": "cat"}),
        (["Z:/7.jpg,cat", "Z:/8.jpg,dog"], {"b/8.jpg": "dog"}),
        (["Z:/x/9.jpg,cat", "Z:/y/9.jpg,dog", "Z:/a/7.jpg,owl"], {"a/7.jpg": "owl"}),
    ],
)
def test_an_ending_that_leaves_a_doubt_matches_nothing(rows, wanted):
    save("a/7.jpg", "b/7.jpg", "b/8.jpg", "9.jpg")
    assert labels_of(table("path,label", *rows)) == wanted


ANIMALS = ["set/0.jpg,fox", "set/1.jpg,fox", "set/2.jpg,deer", "set/0.jpg,deer", "set/0.jpg,", "set/0.jpg,fox"]


def test_a_photo_in_two_rows_is_of_both_classes():
    fill("set", "pool")
    source = table("path,species", *ANIMALS)
    labelled = odstkit.load_task(labelled=source, pool="pool", **SMALL).labelled
    assert odstkit.inspect(source) == {"images": 3, "classes": {"deer": 2, "fox": 2}, "skipped": []}
    assert labelled.ids == ["set/0.jpg", "set/0.jpg", "set/1.jpg", "set/2.jpg"]
    assert labelled.labels.tolist() == [1, 0, 1, 0]
    assert len(labelled.shards[0]) == 3


def test_so_it_is_in_a_metadata_table():
    fill("set")
    Path("set/metadata.csv").write_text("\n".join(["file_name,label", *ANIMALS]).replace("set/", ""))
    assert odstkit.inspect("set") == {"images": 4, "classes": {"deer": 2, "fox": 2}, "skipped": []}


def test_a_pool_holds_such_a_photo_once():
    fill("set", "known/a", "known/b")
    task = odstkit.load_task(labelled="known", pool=table("path,species", *ANIMALS), **SMALL)
    assert task.pool.ids == ["set/0.jpg", "set/1.jpg", "set/2.jpg"]


def test_a_manifest_draws_such_a_photo_for_one_set_only():
    fill("set")
    table("path,species", *ANIMALS)
    draws = 'labelled = [{source = "t", only = ["fox"]}]\npool = [{source = "t"}]'
    Path("m.toml").write_text(f'format = 1\n{draws}\nsources.t = {{path = "./t.csv"}}')
    assert odstkit.load_task("m.toml", **SMALL).pool.ids == ["t/set/2.jpg"]


def test_a_table_past_the_limit_of_rows_is_refused_before_it_is_held(monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 200_000)
    table("path,label", *["a.jpg,cat"] * 200_000)
    tracemalloc.start()
    with pytest.raises(OdstError, match="limit of 200,000 rows"):
        odstkit.read_images("t.csv")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12e6


def imported(*lines):
    """Each answer's id, answer, class, and the classes that it is about."""
    save(f"pool/{FOX}", f"pool/{DEER}", "elsewhere/site/0.jpg")
    store = LabelStore("labels.sqlite")
    store.import_csv(table(*lines), odstkit.read_images("pool"), ["fox", "roe deer"])
    return [(label.id, label.answer, label.name, sorted(sought)) for label, sought, *_ in store.answers()]


@pytest.mark.parametrize(
    "lines",
    [
        ["id,answer", "site/0.jpg,Fox", "site/1.jpg,ROE  DEER."],
        ["Image Path;Answer;Species", "site\\0.jpg;Yes;fox", "pool/SITE/1.JPG;y;Roe deer"],
        ["id,photo,verdict,animal", "1,Z:/pool/site/0.jpg,TRUE,fox", "2,./site/1,1,roe deer"],
        ["folder,file,label", "site,0.jpg,fox", "site,1.jpg,roe deer"],
        ["name,answer,class", "0.jpg,relevant,fox", "1.jpg,roe deer,"],
    ],
)
def test_typed_answers_are_read_like_a_table_of_images(lines):
    assert [answer[:3] for answer in imported(*lines)] == [(FOX, "relevant", "fox"), (DEER, "relevant", "roe deer")]


@pytest.mark.parametrize("cells", [("fox,", "roe deer,"), ("yes,fox", "yes,roe deer")])
def test_two_rows_may_confirm_one_photo_for_two_classes(cells):
    save(f"pool/{FOX}")
    path = Path(table("id,answer,class", *(f"{FOX},{each}" for each in cells)))
    answers = read_answers(path, odstkit.read_images("pool"), ["fox", "roe deer"])
    assert [answer.label.name for answer in answers] == ["fox", "roe deer"]


def test_a_no_beside_a_class_is_about_that_class_alone():
    found = imported("id,answer,class", f"{FOX},no,roe deer", f"{DEER},No,")
    assert found == [(FOX, "ood", "roe deer", ["roe deer"]), (DEER, "ood", None, ["fox", "roe deer"])]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["id,answer", f"{FOX},wolf"], "Row 2 .* 'wolf'. Write yes, no"),
        (["id,answer", f"{FOX},-1"], "Row 2 .* '-1'"),
        (["id,answer,class", f"{FOX},yes,fox", f"{FOX},no,fox"], "contradicts row 2"),
        (["id,answer", "other/0.jpg,yes"], "not the path of one image"),
        (["id,answer", "elsewhere/site/0.jpg,yes"], "not the path of one image"),
        (["path,right?,class", f"{FOX},no,fox"], "'right.' .* may hold the answers"),
        (["id,label,confidence", f"{FOX},fox,0.4"], "no column called 'answer'"),
    ],
)
def test_a_doubtful_answer_imports_nothing(lines, message):
    with pytest.raises(OdstError, match=message):
        imported(*lines)
    assert not LabelStore("labels.sqlite").labels()


def test_a_workbook_past_the_limit_of_rows_is_refused(monkeypatch):
    import openpyxl

    book = openpyxl.Workbook()
    for row in [["path"], *[["a.jpg"]] * 600]:
        book.active.append(row)
    book.save("long.xlsx")
    monkeypatch.setattr("odstkit.data.tables.MAX_ROWS", 500)
    with pytest.raises(OdstError, match="limit of 500 rows"):
        odstkit.inspect("long.xlsx")
