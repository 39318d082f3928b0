"""What a reader can tell from the static figures."""

import numpy as np
import pytest

import odstkit
from odstkit import figures, widgets
from odstkit.figures.browse import RankedImages
from odstkit.figures.galleries import ranked_tiles
from odstkit.figures.sheets import RED_FRAME, Tile, contact_sheet
from odstkit.stages.purity import NO_CURVE


def test_captions_tell_very_confident_images_apart(finished):
    scores = np.array([np.inf, 1000, 40, 20, 2], np.float32)
    ranked = RankedImages(np.arange(5), np.zeros(5, int), scores, NO_CURVE)
    captions = [tile.caption for tile in ranked_tiles(finished["odst"].task, finished["odst"].labels, ranked)]
    assert captions == ["confirmed", "1−5e-435", "1−4e-18", "1−2e-9", "88.1%"]


def test_three_panels_fit_a_page_with_captions_that_can_be_read(finished):
    figure = figures.gallery([*finished.values(), finished["odst"]])
    assert figure.get_figwidth() < 10.8
    assert min(text.get_fontsize() for text in figure.axes[0].texts) >= 7.5


def test_a_comparison_of_many_rounds_fits_a_page_from_the_first_to_the_last(task, finished):
    figure = figures.comparison(finished["nsst"], odstkit.Run(task, rounds=8, steps=2).fit())
    titles = [text.get_text() for text in figure.axes[0].texts if text.get_text().startswith("Round")]
    assert titles == ["Round 0", "Round 2", "Round 4", "Round 6", "Round 8"]
    assert figure.get_figwidth() < 11.5


@pytest.mark.parametrize("wrong", [False, True])
def test_red_frames_are_explained_where_there_are_any(finished, wrong):
    [tile] = ranked_tiles(
        finished["odst"].task,
        finished["odst"].labels,
        RankedImages(np.arange(1), np.zeros(1, int), np.ones(1), NO_CURVE),
    )
    figure = contact_sheet([[[Tile(tile.picture, wrong=wrong)]]])
    assert figure.get_supxlabel().replace("\n", " ") == (RED_FRAME if wrong else "")


def test_a_saved_figure_is_named_for_its_methods_round_and_class(finished):
    runs = finished["nsst"], finished["odst"]
    for view in ("only", "counts"):
        title = widgets.ComparisonGallery(*runs, 1, view=view, name="blue", page_size=2).figure().title
        assert title.startswith("NSST, round 1 and ODST, round 1 - ")
        assert "class blue" in title


def test_a_bins_dot_is_as_large_as_its_share_of_the_images(finished):
    for axes in figures.reliability(finished["odst"], 0).axes:
        images = axes.collections[-1].get_sizes() / 400 * len(finished["odst"].task.test)
        assert images == pytest.approx(np.round(images), abs=1e-3)
        assert images.sum() == pytest.approx(len(finished["odst"].task.test))


def test_the_curve_of_outliers_crosses_the_line_at_their_fpr95(finished):
    run = finished["nsst"]
    lines = {line.get_label(): line for line in figures.confidences(run, 0).axes[0].lines}
    share = np.interp(lines["keeps 95% of test"].get_xdata()[0], *lines["OOD test: grey"].get_data())
    assert share == pytest.approx(100 * run.evaluate(0)["fpr95"], abs=5)
