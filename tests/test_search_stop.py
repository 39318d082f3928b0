"""When a search is done, what it says until then, what it does about slips, and what a page costs."""

from itertools import combinations
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from pandas.testing import assert_frame_equal
from scipy.special import softmax
from scipy.stats import hypergeom, nbinom
from searching import answer_page, colour, until_done
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

from odstkit import Search, widgets
from odstkit.curate import head_data, paging
from odstkit.curate.answer_log import NO, PASSED_OVER, YES, ClassAnswers
from odstkit.curate.classifier import SearchHeads
from odstkit.curate.doubts import MOST_ASKINGS, chance_of_class
from odstkit.curate.margin import Missed, may_be_missed
from odstkit.curate.multinomial import fit_multinomial
from odstkit.curate.pool import EmbeddedPool, HashIndex
from odstkit.curate.seeds import Seeds
from odstkit.curate.state import CLASSES_A_PAGE, SearchState
from odstkit.curate.stretch import Bound, bound_on, most_finds
from odstkit.embeddings.features import Features
from odstkit.labels import Shown
from odstkit.labels.history import HistoryReader

WIDTH = 32


class Hashes:
    """Stands in for a pool's images."""

    def __init__(self, count):
        self.hashes = np.random.default_rng(0).integers(1000, 2**63, count).astype(np.uint64)

    def __len__(self):
        return len(self.hashes)

    def hashes_at(self, rows):
        return self.hashes[rows]

    pictures_at = hashes_at


def points(labels, distance, seed=0):
    """Embeddings: noise, with each class moved along an axis of its own. The label -1 is of no class."""
    noise = np.random.default_rng(seed).normal(size=(len(labels), WIDTH))
    return (noise + distance * np.eye(WIDTH + 1)[labels, :WIDTH]).astype(np.float32)


class Simulation:
    """A search in memory, among 1,500 images of no class."""

    def __init__(self, sizes, distance=9, outliers=1500):
        self.truth = np.repeat([*range(len(sizes)), -1], [*sizes, outliers])
        self.classes, self.history = tuple(map(str, range(len(sizes)))), []
        images, features = Hashes(len(self.truth)), Features(points(self.truth, distance), np.arange(len(self.truth)))
        self.pool = EmbeddedPool(images, HashIndex(images), MagicMock(cached=lambda _: features))
        examples = dict(enumerate(self.classes))
        vectors = points(np.arange(len(sizes)), distance, seed=1)
        self.seeds = Seeds(self.classes, examples, {each: each for each in examples}, vectors, {})
        self.state = self.from_scratch()

    def from_scratch(self):
        return SearchState(self.pool, self.seeds, self.history, 0.9)

    @property
    def progress(self):
        return self.state.class_progress[0]

    def answer(self, offers, wrong=lambda row: False):
        for row, label, _ in offers:
            shown, true = Shown("", *[int(self.pool.by_hash.hashes[row])] * 2), self.truth[row]
            said = (label if true < 0 else -1) if wrong(row) else true
            if said >= 0:
                self.history += shown.confirmed("review", [self.classes[said]], self.classes[label])
            else:
                self.history.append(shown.answer("review", "ood", self.classes[label]))
        self.state = SearchState(self.pool, self.seeds, self.history, 0.9, earlier=self.state)

    def turn(self, mode="collect", **options):
        offers = paging.offers(self.state, None, 20, mode)
        self.answer(offers, **options)
        return offers

    def finish(self, **options):
        while not self.progress.done:
            assert len(self.history) < 400
            self.turn(**options)
        return self.progress

    def confirmed(self):
        return set(self.progress.answers.rows[self.progress.answers.status == YES].tolist())


# The stop


def test_a_clear_class_is_done_only_after_its_finds_neighbours_and_other_kinds_were_seen():
    search = Simulation([30])
    progress = search.finish()
    assert search.confirmed() == set(range(30))
    assert progress.verdict == "done: likely no more than 3 are missed"
    assert progress.left.low == 0
    inputs = search.pool.take(np.arange(len(search.truth)))
    nearest = np.argsort(-inputs[:30] @ inputs.T, axis=1)[:, :3]
    assert np.isin(nearest, progress.answers.rows).all()
    assert len(set(search.pool.kinds_of(progress.answers.rows))) >= len(search.pool.kinds) / 4


def test_a_class_that_the_encoder_hardly_sees_is_not_done_and_gets_no_forecast():
    search = Simulation([15], distance=2)
    for _ in range(12):
        search.turn()
        assert not search.progress.done
    row = search.state.progress().iloc[0]
    assert 0 < row.confirmed < 14
    assert np.isnan(row.left)
    assert (row.left_low, row.left_high) == (0, len(search.truth) - row.answers)


def test_a_class_is_called_absent_only_after_every_kind_of_image_was_seen():
    search = Simulation([0])
    assert "seems to lack it" in search.finish().status
    assert set(search.pool.kinds_of(search.progress.answers.rows)) == set(range(len(search.pool.kinds)))


def test_the_missed_count_is_negative_binomial_and_one_image_or_a_tenth_may_be_missed():
    missed = Missed(margin=3, found=45, since_last_find=100)
    assert missed.mean == pytest.approx(50 * 2.2 * np.exp(-3))
    theirs = nbinom(3, 3 / (3 + missed.mean))
    assert missed.chance_of_at_most(5) == pytest.approx(theirs.cdf(5))
    assert [missed.quantile(each) for each in (0.002, 0.5, 0.998)] == theirs.ppf([0.002, 0.5, 0.998]).tolist()
    assert list(map(may_be_missed, (1, 17, 18, 72))) == [1, 1, 2, 8]


# The bound


def test_the_bound_is_the_hypergeometric_one():
    assert most_finds(600, 200) == 7
    for size, draws in ((200, 10), (200, 199), (37, 0), (50, 50)):
        possible = [finds for finds in range(size + 1) if hypergeom.pmf(0, size, finds, draws) > 0.05]
        assert most_finds(size, draws) == max(possible)


@pytest.mark.parametrize("finds", [1, 2, 3, 5])
def test_a_person_who_stops_at_the_worst_moment_sees_a_false_bound_in_at_most_one_order_in_twenty(finds):
    clean_draws = [places[0] for places in combinations(range(18), finds)]
    assert np.mean([most_finds(18, draws) < finds for draws in clean_draws]) <= 0.05


def test_only_an_unbroken_run_of_the_random_order_counts_as_draws():
    rows, status = np.array([9, 4, 7, 1]), np.array([NO, PASSED_OVER, NO, NO])
    answers = ClassAnswers(rows, status, rows, status, np.arange(4))
    assert bound_on(np.array([9, 4, 7, 3, 1, 2]), answers) == Bound(unseen=2, draws=2, at_most=2)


def test_the_stretch_stays_fixed_while_draws_tighten_its_bound_and_a_find_begins_another():
    search = Simulation([30])
    while search.progress.stretch is None:
        search.turn()
    stretch, bounds = search.progress.stretch, []
    for _ in range(4):
        assert {offer.row for offer in search.turn("check")} <= set(stretch)
        assert search.progress.stretch.tolist() == stretch.tolist()
        bounds.append(search.progress.bound.at_most)
    assert search.from_scratch().class_progress[0].stretch.tolist() == stretch.tolist()
    assert bounds == sorted(bounds, reverse=True)
    assert f"hold at most {bounds[-1]}, with 95% confidence" in search.progress.status
    assert bounds[-1] < 6
    search.answer(paging.offers(search.state, 0, 1, "check"), wrong=lambda row: True)
    assert search.progress.bound is None
    assert search.state.stretch(0).tolist() != stretch.tolist()


# Slips


def test_answers_are_weighed_by_bayes_rule():
    chances = chance_of_class(np.log([1, 1 / 9, 1e-9]), np.array([1, 2, 1]), np.array([0, 1, 0]), rate=0.1)
    assert chances == pytest.approx([0.9, 0.5, 9 / 108])


def test_with_one_wrong_answer_in_twenty_a_search_still_ends_with_the_right_images():
    faultless, search, random = Simulation([40]), Simulation([40]), np.random.default_rng(3)
    faultless.finish()
    search.finish(wrong=lambda row: random.random() < 0.05)
    assert search.state.log.reverses.sum() >= 2
    assert len(search.confirmed() ^ set(range(40))) <= 1
    assert len(search.history) <= 2 * len(faultless.history)
    assert len(faultless.history) - faultless.state.answered <= 2


@pytest.mark.parametrize("changes_mind", [False, True])
def test_nobody_is_asked_the_same_thing_without_end(changes_mind):
    search, odd = Simulation([30]), 1000
    search.finish()
    search.answer([paging.Offer(odd, 0)], wrong=lambda row: True)
    assert not search.progress.done
    search.finish(wrong=lambda row: row == odd and not (changes_mind and odd in search.confirmed()))
    for _ in range(10):
        search.turn("doubts", wrong=lambda row: row == odd and not (changes_mind and odd in search.confirmed()))
    assert 2 <= np.sum(search.state.log.rows == odd) <= MOST_ASKINGS


@pytest.fixture
def slipped(find):
    """A search for red with one false no and one false yes, and their ids."""
    search = until_done(find())
    search.answer({"2020/0-0.jpg": None, "2020/3-100.jpg": "red"})
    return search, {"2020/0-0.jpg", "2020/3-100.jpg"}


def test_doubts_offers_the_slips_without_saying_what_was_answered(slipped):
    search, slips = slipped
    page = search.doubts(2)
    assert list(page) == list(search.page())
    assert set(page.id) == slips
    assert page[["label", "probability"]].values.tolist() == [["red", 0.5]] * 2
    assert len(search.doubts(20)) == 20
    assert not search.progress.done["red"]
    scores = until_done(search).scores
    assert scores.id[scores.selected_as.notna()].map(colour).tolist() == ["red"] * 20


def test_on_the_screen_a_doubted_yes_that_is_left_unmarked_is_taken_back(slipped):
    search, slips = slipped
    screen = widgets.Curator(search, page_size=2)
    screen.mode = "doubts"
    assert {tile.caption for tile in screen.marking.grid.tiles} == {"red?"}
    assert not screen.marking.marks
    repeats = search.state.log.repeats.sum()
    screen.marking.confirm({search.pool.ids.index("2020/0-0.jpg"): {"answer": "relevant"}})
    assert search.scores.set_index("id").confirmed_as[sorted(slips)].notna().tolist() == [True, False]
    assert f"and {repeats + 2} repeated" in screen.marking._progress()[2]
    assert "answers found none" in screen.overview.value


# What a page costs


def test_a_page_refits_a_few_classes_and_gives_what_a_new_start_would(monkeypatch):
    search, fits, fit = Simulation([40] * 20, outliers=700), [], head_data.fit_head
    monkeypatch.setattr(head_data, "OTHERS", 100)
    monkeypatch.setattr(head_data, "fit_head", lambda *data: (fits.append(1), fit(*data))[1])
    for _ in range(14):
        fits.clear()
        assert len({offer.label for offer in search.turn()}) == CLASSES_A_PAGE
    assert len(fits) <= CLASSES_A_PAGE + 3
    del search.history[-30:]
    search.answer([])
    kept, new = search.state, search.from_scratch()
    assert_frame_equal(kept.progress(), new.progress())
    assert np.array_equal(kept.log_odds(), new.log_odds())
    assert paging.offers(kept, None, 20, "collect") == paging.offers(new, None, 20, "collect")


def test_the_history_is_followed_through_new_answers_an_undo_and_a_merged_class(find):
    search, reader = find(like="birds"), HistoryReader()
    other = Search.open(search.path)
    steps = [
        lambda: answer_page(search),
        lambda: other.answer({"2020/0-0.jpg": "blue", "2021/1-1.jpg": None}),
        lambda: search.answer({"2020/0-0.jpg": None}),
        other.undo,
        lambda: search.merge("blue", "red"),
        lambda: answer_page(search),
    ]
    for step in steps:
        step()
        history = reader.read(search.store())
        assert history == search.store().history()
        assert reader.read(search.store()) is history
        assert search.state is search.state
    assert_frame_equal(search.progress, Search.open(search.path).progress)
    assert_frame_equal(search.page(), other.page())


# The model for new images


def test_the_multinomial_is_scikit_learns():
    labels = np.arange(120) % 3
    inputs, weights = points(labels, 2) / 6, np.linspace(0.1, 1, 120)
    weight, bias = fit_multinomial(inputs, np.eye(3, dtype=bool)[labels], weights)
    theirs = LogisticRegression(C=10, tol=1e-8).fit(inputs, labels, weights)
    assert np.allclose(softmax(inputs @ weight.T + bias, axis=1), theirs.predict_proba(inputs), atol=0.01)


def test_where_most_of_the_pool_is_relevant_the_model_beats_the_classes_own_heads():
    search = Simulation([400] * 3, distance=3, outliers=300)
    for _ in range(8):
        search.turn()
    truth = np.arange(2000) % 4 - 1
    vectors = points(truth, 3, seed=2)
    ours = SearchHeads(search.state, "recall")(torch.from_numpy(vectors))[0].numpy().T
    heads = [model.scorer.head(search.pool.scaled(vectors)) for model in search.state.class_models]
    precisions = [[average_precision_score(truth == k, each[k]) for k in range(3)] for each in (ours, heads)]
    assert np.mean(precisions[0]) > np.mean(precisions[1])


def test_classes_that_were_confirmed_in_one_picture_do_not_compete():
    search = Simulation([400, 0], outliers=600)
    for row in range(0, 800, 10):
        shown = Shown("", *[int(search.pool.by_hash.hashes[row])] * 2)
        search.history += shown.confirmed("review", "01", None) if row < 400 else [shown.answer("review", "ood", "0")]
    log_odds = SearchHeads(search.from_scratch(), "recall")(torch.from_numpy(points(np.zeros(50, int), 9, seed=2)))[0]
    assert log_odds.sigmoid().median(dim=0).values.min() > 0.8
