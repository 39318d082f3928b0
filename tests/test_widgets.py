"""The widgets' Python side, driven by the messages that the browser sends."""

import io
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import answer, same_weights
from PIL import Image

import odstkit
from odstkit import Run, figures, stages, widgets
from odstkit.labels import Feedback


def press(grid, command, marks=None, keys=None):
    keys = [str(row) for row in (grid.rows if keys is None else keys)]
    marks = {str(row): mark for row, mark in (marks or {}).items()}
    grid._receive(grid, {"command": command, "token": "t", "keys": keys, "marks": marks}, [])
    assert not grid.error


def test_a_page_is_saved_only_when_confirmed_and_only_once(task):
    labeller = widgets.OodLabeller(task, page_size=30)
    page = labeller.page
    assert not labeller.store.labels()
    assert not any(tile.caption or tile.wrong for tile in labeller.grid.tiles)
    marks = {page[0]: {"answer": "relevant", "name": "blue"}, page[1]: {"answer": "unsure"}}
    for _ in range(2):
        press(labeller.grid, "confirm", marks, keys=page)
    assert labeller.counts == {"ood": 28, "relevant": 1, "unsure": 1}
    assert labeller.store.labels()[0].name == "blue"
    assert np.array_equal(widgets.OodLabeller(task, page_size=30).page, labeller.page)
    assert not labeller.enough
    press(labeller.grid, "undo")
    assert np.array_equal(labeller.page, page)
    assert labeller.marks == marks
    assert not labeller.store.labels()


def test_a_relevant_image_gets_the_likeliest_class_of_a_run_or_else_the_screen_asks(run):
    labeller = widgets.OodLabeller(run.task, page_size=5)
    press(labeller.grid, "confirm", {labeller.page[0]: {"answer": "relevant"}})
    assert "Which class?" in labeller.grid.notice
    assert not labeller.store.labels()
    labeller = widgets.OodLabeller(run, page_size=40)
    row = next(row for row in labeller.page if run.task.truth[row] >= 0)
    press(labeller.grid, "confirm", {row: {"answer": "relevant"}})
    assert run.answers.people().verdicts[row].names == (run.classes[run.task.truth[row]],)


def test_an_unsure_image_comes_once_in_the_labeller(run):
    labeller = widgets.OodLabeller(run, page_size=5)
    answer(run, labeller.page[:1], "unsure")
    row = labeller.page[0]
    labeller.confirm()
    assert row not in labeller.page


def test_a_review_counts_its_own_answers_and_says_when_its_run_is_out_of_date(task):
    run = Run(task, rounds=0).fit()
    widgets.OodLabeller(run, page_size=150).confirm()
    review = widgets.Review(run, page_size=5)
    assert "Review of odst-0, round 0, on tiny. Saved: 0 confirmed and 0 rejected." in review.grid.status
    assert not review.grid.notice
    Run(task, rounds=0)
    review.confirm()
    assert "odst-0-v2 is newer" in review.grid.notice


def test_the_gallery_shows_and_counts_what_an_export_holds(run):
    row = run.select(run.best).index[0]
    review = widgets.Review(run)
    review._show(np.array([row]), {})
    review.confirm({row: {"answer": "relevant", "name": "blue"}})
    gallery = widgets.SelectionGallery(run, name="<b>x</b>")
    assert row not in gallery.page
    gallery.name = "blue"
    assert row in gallery.page
    gallery.grid.zoom(row)
    gallery.flag([row])
    assert gallery.grid.detail
    assert gallery.controls["name"].label == f"blue ({run.curated().selection.counts[2]})"


def test_the_explorer_adds_the_confirmed_images(task):
    run = Run(task, rounds=0)
    answer(run, np.flatnonzero(task.truth == 2)[:10], "relevant", "blue")
    assert f"that makes {len(run.select(0))}." in widgets.ThresholdExplorer(run, 0)._summary.value


def test_the_labeller_draws_every_image_once_and_evenly(task):
    labeller, pages = widgets.OodLabeller(task), []
    while len(labeller.page):
        pages.append(labeller.page)
        labeller.confirm()
    assert sorted(np.concatenate(pages)) == list(range(720))
    assert 250 < pages[0].mean() < 470
    assert labeller.enough
    assert "No images are left" in labeller.grid.status


def test_the_gallery_pages_through_everything_and_keeps_flags_apart(run):
    gallery, selection = widgets.SelectionGallery(run, 1, "blue", page_size=7), run.select(1)
    wanted = selection.index[selection.label == 2].tolist()
    for order, first in [("most confident", wanted[0]), ("nearest the threshold", wanted[-1]), ("random", None)]:
        gallery.order, shown = order, []
        for _ in range(-(-len(wanted) // 7)):
            shown += gallery.page.tolist()
            press(gallery.grid, "next")
        assert sorted(shown) == sorted(wanted)
        assert first in (None, shown[0])
    row = gallery.page[0]
    press(gallery.grid, "mark", {row: {"answer": "no"}})
    assert gallery.flagged.tolist() == [row]
    assert gallery.grid.tiles[0].wrong
    assert not run.labels.labels("random")
    press(gallery.grid, "mark", {row: None})
    gallery.accepted = True
    assert not len(gallery.flagged)
    assert f"of {selection.accepted[2]} images" in gallery.grid.status


def test_the_comparison_shows_what_only_one_run_selected(finished):
    comparison = widgets.ComparisonGallery(finished["nsst"], finished["odst"])
    comparison.round = 0
    first, second = (set(run.select(0).index) for run in comparison.runs)
    assert list(map(set, comparison.only)) == [first - second, second - first]
    assert first != second


def test_the_explorer_agrees_with_the_rule_and_changes_nothing(run):
    explorer = widgets.ThresholdExplorer(run, 0)
    files = set(run.path.rglob("*"))
    assert np.array_equal(explorer.selected, run.select(0).index)
    explorer.alpha, explorer.quota, explorer.use_ood, explorer.name = 0.98, 90, True, "<b>x</b>"
    inside = stages.in_thresholds(explorer.what_if.validation, explorer.what_if.labels, 0.98)
    outside = stages.ood_thresholds(run.score(0, "ood_validation").log_odds(), 0.98)
    wanted = stages.select(run.score(0), inside.numpy(), outside.numpy(), quota=90)
    assert np.array_equal(explorer.selected, wanted.index)
    assert set(run.path.rglob("*")) == files
    assert explorer.outcome.precision == np.mean(run.task.truth[wanted.index] == wanted.label)
    assert explorer.above.rows[-1] == wanted.index[wanted.label == 0][-1]
    assert not np.isin(explorer.below.rows, wanted.index).any()


def test_review_offers_both_sides_of_the_cut_and_an_audit_ends_in_a_result(run):
    review = widgets.Review(run, page_size=10)
    page = review.page
    assert np.isin(page, run.select(run.best).index).sum() == 5
    review.confirm({page[0]: {"answer": "ood"}, page[1]: {"answer": "relevant", "name": "blue"}})
    confirmed = dict(zip(*review.feedback.confirmed, strict=True))
    assert review.feedback.rejected.tolist() == [page[0]]
    assert len(confirmed) == 9
    assert confirmed[page[1]] == 2
    assert not np.isin(review.page, page).any()

    auditor = widgets.Auditor(run, 15, page_size=10)
    auditor.confirm({auditor.page[0]: {"answer": "no"}})
    assert auditor.result is None
    assert not np.isin([*auditor.audit.answered, *auditor.page], page).any()
    widgets.Auditor(run, 15).confirm()
    assert auditor.result["right"][0] == 14
    assert not len(Feedback.of(run.labels.history(), run.task).ood)


def test_the_monitor_stops_resumes_and_is_found_again(task):
    run = Run(task, steps=300, rounds=1)
    monitor = widgets.TrainingMonitor(run)
    assert monitor.state == "not started"
    monitor.start()
    while not monitor.history:
        assert monitor.state == "running"
        time.sleep(0.05)
    monitor.close()
    again = widgets.TrainingMonitor(run.path)
    assert again.state == "running"
    again.stop()
    rerun = widgets.TrainingMonitor(run, start=True)
    assert again.state == rerun.state == "stopped"
    rerun.close()
    with pytest.raises(odstkit.OdstError, match="ODST is stopped"):
        again.result()
    again.start()
    again.job._process().kill()
    with pytest.raises(odstkit.OdstError, match=r"process died.*log ends with"):
        again.wait()
    assert again.state == "died"
    assert "died" in again._panel.error
    again.start(), again.wait(), again.close()
    assert again.state == "finished"
    assert (run.path / "report.html").exists()
    assert again.history[1][-1]["step"] == 300
    assert same_weights(run.train(1), Run(task, steps=300, rounds=1, out="unbroken").train(1))


def test_the_monitor_shows_why_a_run_failed(task):
    begun = Run(task)
    begun.train(0)
    with closing(widgets.TrainingMonitor(begun)) as idle:
        assert idle.state == "not started"
    monitor = widgets.TrainingMonitor(Run(task, lr=1e6))
    monitor.start()
    with pytest.raises(odstkit.OdstError, match="diverged"):
        monitor.wait()
    assert "diverged" in monitor._panel.error
    monitor.close()


def test_every_figure_saves_as_png_and_pdf(finished, task, tmp_path):
    nsst, odst = finished["nsst"], finished["odst"]
    made = [widgets.SelectionGallery([nsst, odst]), widgets.ComparisonGallery(nsst, odst), widgets.OodLabeller(task)]
    drawn = [widget.figure() for widget in [*made, widgets.ThresholdExplorer(odst)]] + [figures.samples(task.labelled)]
    plots = ["class_bars", "confidences", "curves", "purity", "reliability", "temperatures", "thresholds", "training"]
    drawn += [getattr(figures, name)(str(odst.path)) for name in plots]
    for figure in drawn:
        assert figure.title or figure is drawn[4]
        figure.savefig(tmp_path / "figure.pdf")
        assert figure.png().startswith(b"\x89PNG")
        assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")


def test_unconfirmed_marks_outlast_the_mode_and_the_widget(task):
    labeller = widgets.OodLabeller(task, page_size=10)
    page, mark = labeller.page, {"answer": "unsure"}
    labeller.grid.marks = {str(page[3]): mark}
    for _ in range(2):
        press(labeller.grid, "mode")
    again = widgets.OodLabeller(task, page_size=10)
    assert labeller.marks == again.marks == {page[3]: mark}
    assert again.grid.history == [{str(page[3]): None}]
    assert not labeller.store.labels()
    assert "back: 1" in again.grid.notice
    again.confirm()
    assert again.counts["unsure"] == 1
    assert not again.grid.history
    assert not list(Path("labels").glob(".*draft*"))
    again.undo()
    assert "10 answers are no longer saved" in again.grid.notice
    assert again.grid.history
    again.undo()
    assert "Nothing is left to undo" in again.grid.notice


def test_the_gallery_opens_on_a_filled_class_counts_them_and_takes_a_number(task):
    named = {role: replace(task.sets[role], classes=("1", "2", "3")) for role in ("labelled", "validation", "test")}
    rows = np.flatnonzero(task.truth != 0)
    run = Run(replace(task, **named, pool=task.pool.subset(rows), truth=task.truth[rows]), "oe")
    answer(run, np.flatnonzero(run.score(0).top()[0] == 0), "ood")
    gallery, counts = widgets.SelectionGallery(run), run.select(0).counts
    assert gallery.name == "2"
    assert [label for label, _ in gallery.controls["name"].options][:2] == ["1 (0)", "2 (12)"]
    gallery.name, gallery.accepted = 3, True
    assert gallery.name == widgets.SelectionGallery(run, name=3).name == "3"
    assert counts[2] < len(gallery.page)
    assert gallery.controls["name"].label == f"3 ({run.select(0).accepted[2]})"
    with pytest.raises(odstkit.OdstError, match="Unknown class '4'"):
        gallery.name = 4


def pictures_in(figure):
    return [np.asarray(image.get_array()).tobytes() for axes in figure.axes for image in axes.images]


def on_screen(*grids):
    return [Image.open(io.BytesIO(tile.picture)).tobytes() for grid in grids for tile in grid.tiles]


def test_a_saved_figure_is_what_is_on_screen(finished):
    nsst, odst = finished["nsst"], finished["odst"]
    gallery = widgets.SelectionGallery([nsst, odst], 1, "blue", "most confident", page_size=5)
    gallery.run = odst
    gallery.turn(1)
    assert pictures_in(figure := gallery.figure()) == on_screen(gallery.grid)
    assert "class blue, most" in figure.title
    comparison = widgets.ComparisonGallery(nsst, odst, 0, name="blue", page_size=4)
    for view, name in (("only", None), ("selected", None), ("above", "blue")):
        comparison.view, comparison.name = view, name
        assert comparison.controls["name"].label == (name or "all")
        assert pictures_in(comparison.figure()) == on_screen(*(pager.grid for pager in comparison._pagers)) != []
    comparison.view = "counts"
    bars = [axes.patches[0].get_height() for axes in comparison.figure().axes]
    assert bars == [run.select(0).accepted[2] for run in (nsst, odst)]
    for _ in range(2):
        comparison.children[-1].children[1].click()
    assert [path.read_bytes() for path in Path("figures").glob("*.png")] == 2 * [bytes(comparison._bars.value)]
    explorer = widgets.ThresholdExplorer(odst, 0)
    assert pictures_in(explorer.figure()) == on_screen(explorer.above, explorer.below)
