import tomllib

import numpy as np
import pytest

from nbfilter.engine import HistoryRow, Rank
from nbfilter.errors import NbfilterError
from nbfilter.evaluation.measures import Scores
from nbfilter.evaluation.tuning import from_history, interval, recommend
from nbfilter.settings import build


def traffic(size, seed=0):
    chance = np.random.default_rng(seed)
    spam = chance.random(size) < 0.2
    return Scores(spam, chance.normal(np.where(spam, 8, -4), 3))


def advised(text):
    return build(tomllib.loads(text)).thresholds


@pytest.mark.parametrize(
    ("count", "total", "bounds"),
    [(0, 10, (0, 0.3085)), (5, 10, (0.1871, 0.8129)), (10, 10, (0.6915, 1)), (1, 100, (0.0003, 0.0545))],
)
def test_intervals_match_the_published_tables(count, total, bounds):
    assert interval(count, total) == pytest.approx(bounds, abs=1e-4)


def test_the_advised_threshold_holds_on_new_mail_without_being_wasteful():
    later = traffic(400_000, seed=99)
    rates = []
    for seed in range(10):
        text = recommend(traffic(5000, seed), 0.01, 0.9, None)
        assert "Too little" not in text
        rates.append(later.mistakes(advised(text).tag)[0] / later.sizes[0])
    assert 0.004 < min(rates) < max(rates) <= 0.01


def test_reject_is_offered_only_with_proof_and_never_switched_on():
    assert "No `reject` is shown" in recommend(traffic(3000), 0.01, 0.9, None)
    text = recommend(traffic(20_000), 0.01, 0.9, 0.91)
    assert "# reject = 0.999" in text and "Your reject = 0.91 is below" in text
    assert advised(text).reject is None


def test_thin_data_is_called_so_and_never_lowers_the_threshold():
    text = recommend(traffic(400), 0.001, 0.99999, None)
    assert "Too little data" in text and "3688 ham" in text
    assert advised(text).tag == 0.99999
    with pytest.raises(NbfilterError, match="too little data"):
        recommend(traffic(50), 0.001, 0.9, None)


def test_saturated_scores_give_no_threshold():
    run = traffic(1000)
    with pytest.raises(NbfilterError, match="probability of 1"):
        recommend(Scores(run.spam, run.log_odds * 100), 0.001, 0.9, None)


def row(order, log_odds=-1.0, rank=Rank.ADMIN, sample=True, counted=True):
    return HistoryRow(order, 0, b"", "user1", rank, False, log_odds, sample, True, counted)


def test_only_fair_scores_are_taken_from_the_ledger():
    unfair = [row(3, None), row(4, rank=Rank.AUTOMATIC), row(5, sample=False), row(6, counted=False)]
    assert from_history([row(2, -2.0), row(1, -3.0), *unfair]).log_odds.tolist() == [-3, -2]
    with pytest.raises(NbfilterError, match="too biased"):
        from_history([row(0), *(row(n, sample=False) for n in range(1, 200))])
