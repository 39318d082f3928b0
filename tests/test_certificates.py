"""A certificate is earned by random answers, names its images, and lasts. All answers here are simulated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import photo
from searching import answer_page, colour

import odstkit
from odstkit import OdstError, Result
from odstkit.labels import Shown

pytestmark = pytest.mark.usefixtures("no_model")


@pytest.fixture(scope="module")
def many_red(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many-red")
    for number in range(400):
        photo(0, 6000 + number).save(folder / f"0-more-{number}.jpg")
    return folder


@pytest.fixture
def search(find, many_red):
    shutil.copytree(many_red, "roll/more")
    search = find(like={"red": "birds/red/0.jpg", "blue": "birds/blue/0.jpg"})
    for name in ("red", "red", "blue", "blue"):
        answer_page(search, name)
    return search


@pytest.fixture(params=["run", "search"])
def engine(request, many_red):
    if request.param == "search":
        return request.getfixturevalue("search")
    run = request.getfixturevalue("start")()
    shutil.copytree(many_red, "roll/more")
    odstkit.grow(run)
    return run


def answer_truly(check, size=20):
    page = check.page(size)
    check.answer({id: colour(id) == label for id, label in zip(page.id, page.label, strict=True)})
    return page


def certified(engine, *arguments, **options):
    check = engine.certify(*arguments, **options)
    while not check.finished and not check.certified:
        answer_truly(check)
    return check


def named(check):
    """How many images a certificate speaks of: all of its cut that were not found wrong."""
    certificate = check.certificate
    return certificate.cut - sum(not right for rank, right in certificate.judged.items() if rank < certificate.cut)


def exported(engine, **options):
    return pd.read_csv(odstkit.export(engine, "out", **options) / "selection.csv")


def certified_ids(engine):
    table = Result.of(engine).table()
    return set(table.id[table.origin == "certified"])


def say(result, ids, answer, name):
    rows = np.flatnonzero(np.isin(result.pool.ids, ids))
    result.labels.add([shown.answer("review", answer, name) for shown in Shown.of(result.pool, rows)])


def test_the_export_and_the_report_say_what_is_confirmed_certified_and_proposed(engine):
    assert "certified" not in set(exported(engine).origin)
    check = engine.certify(purity=0.9)
    while not check.finished:
        assert list(answer_truly(check)) == ["id", "label", "row"]  # No score or rank could sway an answer.
    table = exported(engine)
    sure = table[table.origin == "certified"]
    assert len(sure) == check.certified > 100
    assert np.mean(sure.id.map(colour) == sure.label.str.lstrip("'")) >= 0.9
    claim = f"With 95% confidence, at least 90% of the {named(check)} images"
    assert sure.claim.str.startswith(claim).all()
    assert claim in json.loads(Path("out/export.json").read_text())["summary"]
    page = Path("out/report.html").read_text()
    assert page.index(claim) < page.index("<h2>")
    assert (table.file.str.startswith("proposed/") == (table.origin == "proposed")).all()
    assert check.result().iloc[0][["sampled", "certified"]].tolist() == [check.answers, check.certified]
    assert "proposed" not in set(exported(engine, training_set=True).origin)
    assert check.page().empty


def test_a_certificate_outlasts_answers_new_photos_a_move_and_a_new_run(engine, start):
    check = certified(engine, 0.9)
    before, answers = certified_ids(engine), check.answers
    assert len(before) > 50
    first, second, third, *_ = sorted(before)
    say(engine.result(), [first], "ood", "red")
    say(engine.result(), [second], "relevant", "red")
    for number in range(30):
        photo(0, 9000 + number).save(f"roll/0-new-{number}.jpg")
    shutil.copy(f"roll/{third}", "roll/zz-0-copy.jpg")
    odstkit.grow(engine)
    moved = engine.path.rename(engine.path.with_name("moved"))
    assert certified_ids(moved) == before - {first, second}
    assert f"and {len(before)} unseen. Of the unseen alone, at least 80% are right" in Result.of(moved).guarantee()
    assert "since confirmed 1 of the unseen, and found 1 wrong" in Result.of(moved).guarantee()
    assert Result.of(moved).certify(0.9).answers == answers
    moved.rename(engine.path)
    if isinstance(engine, odstkit.Run):
        later = start(rounds=1)
        assert later.path != engine.path
        assert certified_ids(later) == before - {first, second}


def test_it_goes_on_after_a_reload_and_undoing_its_answers_undoes_it(search):
    page = search.certify(0.9).page()
    check = odstkit.Search.open(search.path).certify(0.9)
    assert check.page().equals(page)
    check.answer(dict.fromkeys(page.id[5:], True))
    assert check.page(5).id.tolist() == page.id[:5].tolist()
    check = certified(search, 0.9)
    assert check.certified
    result = search.result()
    say(result, result.pool.ids_at(check.answered), "ood", "red")
    assert check.certified == 0
    assert not certified_ids(search)


def test_a_later_way_of_drawing_leaves_a_stored_certificate_as_it_is(search, monkeypatch):
    certified(search, 0.9)
    before = certified_ids(search)
    monkeypatch.setattr("odstkit.stages.certificate.ROUND", 7)
    assert certified_ids(search) == before != set()


def test_a_failed_audit_certifies_nothing_and_lowers_the_next_ones_confidence(search):
    before = exported(search)
    check = search.certify(0.9)
    while not check.finished:
        check.answer(dict.fromkeys(check.page(10).id))  # Unsure counts as wrong.
    assert check.certified == 0
    assert "certifies no image" in search.result().guarantee()
    assert exported(search).file.str.startswith("images/").all()
    assert len(before) > 100
    assert search.certify(0.9).answers == check.answers
    assert str(certified(search, 0.9, again=True)).startswith("With 90% confidence")


def test_one_class_is_certified_alone_and_another_purity_takes_its_place(search):
    lenient = certified(search, 0.7, "red")
    assert "at least 70% of the" in search.result().guarantee()
    assert search.result().certified_classes == {"red"}
    certified(search, 0.9, "red")
    assert "at least 70% of the" not in search.result().guarantee()
    assert search.certify(0.7, "red").certified == lenient.certified
    assert "at least 90% of the" not in search.result().guarantee()


def test_it_follows_a_renamed_class_and_is_set_aside_while_a_class_is_removed(search):
    certified(search, 0.9)
    before = certified_ids(search)
    search.rename("red", "warm")
    assert certified_ids(search) == before
    assert "warm" in set(exported(search).query("origin == 'certified'").label)
    search.remove("blue")
    assert not certified_ids(search)
    search.undo()
    assert certified_ids(search) == before


def test_a_drawn_photo_that_is_gone_counts_as_wrong_and_a_lost_certified_one_is_told(search):
    check = search.certify(0.9)
    gone = answer_truly(check, 1).id.tolist() + check.page(1).id.tolist()
    Path("roll", gone[1]).unlink()
    search.grow()
    check = certified(search, 0.9)
    assert list(check.certificate.judged.values()).count(False) >= 1
    Path("roll", min(certified_ids(search))).unlink()
    search.grow()
    assert "1 of the certified images are no longer in the pool" in search.result().guarantee()


def test_a_shared_copy_has_the_certificate_and_gives_its_own_back(search):
    copy = odstkit.Search.open(odstkit.share(search, "copy"))
    certified(copy, 0.9)
    odstkit.merge(copy, search)
    assert certified_ids(search) == certified_ids(copy) != set()
    odstkit.unmerge(search)
    assert not certified_ids(search)


def test_mistakes_save_nothing(search):
    for arguments, message in (([90], "between 0 and 1"), ([1.0], "between 0 and 1"), ([0.9, "rde"], "Did you mean")):
        with pytest.raises(OdstError, match=message):
            search.certify(*arguments)
    check = search.certify()
    first, second = check.page(2).id
    for answers, message in (({first: True, second: "red"}, "True, False or None"), ({"x.jpg": True}, "not drawn")):
        with pytest.raises(OdstError, match=message):
            check.answer(answers)
    assert check.answers == 0
    answer_page(search, "red")
    search.certify()
    with pytest.raises(OdstError, match="newer audit"):
        check.answer({first: True})


def test_a_simulated_audit_says_so_and_stores_nothing(run):
    audit = odstkit.Audit.draw(run, 30, simulated=True)
    assert str(audit).startswith(f"Simulated audit: {len(audit.answered)} answers")
    assert 0 < audit.result().sampled[0] <= 30
    assert not run.labels.labels()
    assert not run.result().audits
