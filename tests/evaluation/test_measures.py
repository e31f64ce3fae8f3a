import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from nbfilter.evaluation.measures import Scores


def scores(ham, spam):
    return Scores(np.array([False] * len(ham) + [True] * len(spam)), np.array([*ham, *spam], float))


@pytest.mark.parametrize("seed", range(10))
def test_roc_figures_with_ties(seed):
    chance = np.random.default_rng(seed)
    run = scores(chance.integers(-5, 3, 40), chance.integers(-2, 6, 25))
    assert run.area_above_roc() == pytest.approx(1 - roc_auc_score(run.spam, run.log_odds))
    assert run.fewest_errors() == min(((run.log_odds >= t) != run.spam).sum() for t in range(-6, 8))


def test_a_score_at_the_threshold_is_flagged():
    assert scores([0, -1, -1e9], [0, -1, -2, 1e9]).mistakes(0.5) == (1, 2)


def test_calibration_error():
    odds = np.log(3)  # 0.75
    assert scores([odds], [odds] * 3).calibration_error() == pytest.approx(0)
    assert scores([odds, -99], [odds, 99]).calibration_error() == pytest.approx(0.25 / 2)
