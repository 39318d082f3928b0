"""The widgets' Python side, driven by the messages that the browser sends."""

import time

import numpy as np
import pytest
from helpers import same_weights

import odstkit
from odstkit import Run, figures, stages, widgets
from odstkit.runs.feedback import Feedback


def press(grid, command, marks=None, keys=None):
    keys = [str(row) for row in (grid.rows if keys is None else keys)]
    marks = {str(row): mark for row, mark in (marks or {}).items()}
    grid._receive(grid, {"command": command, "token": "t", "keys": keys, "marks": marks}, [])
    assert not grid.error


def test_a_page_is_saved_only_when_confirmed_and_only_once(task):
    labeller = widgets.OodLabeller(task, page_size=30)
    page = labeller.page
    assert not labeller.store.labels() and not any(tile.caption or tile.wrong for tile in labeller.grid.tiles)
    marks = {page[0]: {"answer": "relevant", "name": "blue"}, page[1]: {"answer": "unsure"}}
    for _ in range(2):
        press(labeller.grid, "confirm", marks, keys=page)
    assert labeller.counts == {"ood": 28, "relevant": 1, "unsure": 1} and labeller.store.labels()[0].name == "blue"
    assert np.array_equal(widgets.OodLabeller(task, page_size=30).page, labeller.page) and not labeller.enough
    press(labeller.grid, "undo")
    assert np.array_equal(labeller.page, page) and labeller.marks == marks and not labeller.store.labels()


def test_the_labeller_draws_every_image_once_and_evenly(task):
    labeller, pages = widgets.OodLabeller(task), []
    while len(labeller.page):
        pages.append(labeller.page)
        labeller.confirm()
    assert sorted(np.concatenate(pages)) == list(range(720)) and 250 < pages[0].mean() < 470
    assert labeller.enough and "No images are left" in labeller.grid.status


def test_the_gallery_pages_through_everything_and_keeps_flags_apart(run):
    gallery, selection = widgets.SelectionGallery(run, 1, "blue", page_size=7), run.select(1)
    wanted = selection.index[selection.label == 2].tolist()
    for order, first in [("most confident", wanted[0]), ("nearest the threshold", wanted[-1]), ("random", None)]:
        gallery.order, shown = order, []
        for _ in range(-(-len(wanted) // 7)):
            shown += gallery.page.tolist()
            press(gallery.grid, "next")
        assert sorted(shown) == sorted(wanted) and first in (None, shown[0])
    row = gallery.page[0]
    press(gallery.grid, "mark", {row: {"answer": "mistake"}})
    assert gallery.flagged.tolist() == [row] and gallery.grid.tiles[0].wrong and not run.labels.labels("random")
    press(gallery.grid, "mark", {row: None})
    gallery.accepted = True
    assert not len(gallery.flagged) and f"of {selection.accepted[2]} images" in gallery.grid.status


def test_the_comparison_shows_what_only_one_run_selected(finished):
    comparison = widgets.ComparisonGallery(finished["nsst"], finished["odst"])
    comparison.round = 0
    first, second = (set(run.select(0).index) for run in comparison.runs)
    assert list(map(set, comparison.only)) == [first - second, second - first] and first != second


def test_the_explorer_agrees_with_the_rule_and_changes_nothing(run):
    explorer = widgets.ThresholdExplorer(run, 0)
    files = set(run.path.rglob("*"))
    assert np.array_equal(explorer.selected, run.select(0).index)
    explorer.alpha, explorer.quota, explorer.use_ood, explorer.name = 0.98, 90, True, "<b>x</b>"
    inside = stages.in_thresholds(explorer.what_if.validation, explorer.what_if.labels, 0.98)
    outside = stages.ood_thresholds(run.score(0, "ood_validation").log_odds(), 0.98)
    wanted = stages.select(run.score(0), inside.numpy(), outside.numpy(), quota=90)
    assert np.array_equal(explorer.selected, wanted.index) and set(run.path.rglob("*")) == files
    assert explorer.outcome.precision == np.mean(run.task.truth[wanted.index] == wanted.label)
    assert (
        explorer.above.rows[-1] == wanted.index[wanted.label == 0][-1]
        and not np.isin(explorer.below.rows, wanted.index).any()
    )


def test_review_offers_both_sides_of_the_cut_and_an_audit_ends_in_a_result(run):
    review = widgets.Review(run, page_size=10)
    page = review.page
    assert np.isin(page, run.select(run.best).index).sum() == 5
    press(review.grid, "confirm", {page[0]: {"answer": "ood"}, page[1]: {"answer": "relevant", "name": "blue"}})
    confirmed = dict(zip(*review.feedback.confirmed, strict=True))
    assert review.feedback.rejected.tolist() == [page[0]] and len(confirmed) == 9 and confirmed[page[1]] == 2
    assert not np.isin(review.page, page).any()

    auditor = widgets.Auditor(run, 15, page_size=10)
    press(auditor.grid, "confirm", {auditor.page[0]: {"answer": "ood"}})
    assert auditor.result is None and not np.isin(auditor.audit.rows, page).any()
    press(widgets.Auditor(run, 15).grid, "confirm")
    assert auditor.result["right"][0] == 14 and not len(Feedback.of(run.labels.labels(), run.task).ood)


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
    assert again.state == "stopped"
    again.start(), again.wait(), again.close()
    assert again.state == "finished" and (run.path / "report.html").exists() and again.history[1][-1]["step"] == 300
    assert same_weights(run.train(1), Run(task, steps=300, rounds=1, out="unbroken").train(1))


def test_the_monitor_shows_why_a_run_failed(task):
    monitor = widgets.TrainingMonitor(Run(task, lr=1e6))
    monitor.start()
    with pytest.raises(odstkit.OdstError, match="diverged"):
        monitor.wait()
    assert "diverged" in monitor._text.value
    monitor.close()


def test_every_figure_saves_as_png_and_pdf(finished, task, tmp_path):
    nsst, odst = finished["nsst"], finished["odst"]
    made = [widgets.SelectionGallery([nsst, odst]), widgets.ComparisonGallery(nsst, odst), widgets.OodLabeller(task)]
    drawn = [widget.figure() for widget in [*made, widgets.ThresholdExplorer(odst)]] + [figures.samples(task.labelled)]
    plots = ["class_bars", "confidences", "curves", "purity", "reliability", "temperatures", "thresholds", "training"]
    drawn += [getattr(figures, name)(odst) for name in plots]
    for figure in drawn:
        figure.savefig(tmp_path / "figure.pdf")
        assert figure.png().startswith(b"\x89PNG") and (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")
