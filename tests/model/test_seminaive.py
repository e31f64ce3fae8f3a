"""How the default kind behaves with few, sorted, corrected, wrong and automatic labels, and with padding."""

import random

import pytest

from nbfilter.model import Origin, create, probability
from nbfilter.model.calibration import Calibration
from tests.model.bags import bag, errors, example, trained, words


def obvious(number, length=60):
    """Spam that keeps to its topic."""
    return [word - word % 3 + 2 for word in words(True, number, length)]


def test_few_examples_give_modest_but_useful_probabilities():
    model = trained(20)
    chances = sorted(probability(model.log_odds(bag(obvious(n)))) for n in range(100, 200))
    assert chances[10] >= 0.9 and chances[-1] < 0.999
    assert 0.2 < probability(model.log_odds(bag(range(10**8, 10**8 + 60)))) < 0.8


@pytest.mark.parametrize("order", [(True, False), (False, True)])
def test_one_class_after_the_other_is_nearly_as_good_as_mixed(order):
    model = create("semi-naive", 18)
    for spam in order:
        for number in range(300):
            model.learn(example(spam, number), spam, Origin.SAMPLE)
    assert errors(model) <= errors(trained(300)) + 8
    assert sum(probability(model.log_odds(example(True, -n))) >= 0.9 for n in range(1, 101)) > 80


@pytest.mark.parametrize("spam", [True, False])
def test_each_report_moves_its_message_and_twenty_wrong_ones_do_little_harm(spam):
    model = trained(300)
    before = errors(model)
    for number in range(1000, 1020):
        model.learn(example(not spam, number), spam, Origin.REPORT)
        assert (model.log_odds(example(not spam, number)) > 0) == spam
    assert errors(model) <= before + 8


def test_relabelling_moves_a_learned_message():
    model, message = trained(100), example(True, 3)
    model.forget(message, True)
    model.learn(message, False, Origin.REPORT)
    assert model.log_odds(message) < 0


def test_automatic_labels_buy_no_confidence():
    model = trained(20)
    for number in range(100, 400):
        for spam in True, False:
            model.learn(example(spam, number), spam, Origin.AUTOMATIC)
    assert max(probability(model.log_odds(example(True, n))) for n in range(100, 400)) < 0.999


@pytest.mark.parametrize("in_front", [False, True])
def test_padded_spam_is_still_spam(in_front):
    model, caught = trained(300), 0
    for number in range(1000, 1100):
        text, padding = obvious(number, 300 if in_front else 60), words(False, number, 500)
        explanation = model.explain(bag(padding + text if in_front else text + padding))
        caught += explanation.log_odds > 0 and explanation.partial
    assert caught > 85


@pytest.mark.parametrize("slope", [3, 9])
def test_calibration_finds_the_true_slope(slope):
    calibration, pick = Calibration(), random.Random(0)
    for _ in range(20_000):
        margin = pick.uniform(-1, 1)
        calibration.observe(margin, 10_000, pick.random() < probability(slope * margin))
    assert calibration.slope == pytest.approx(slope, rel=0.15)


def test_calibration_cannot_be_inverted():
    calibration = Calibration()
    for number in range(1000):
        calibration.observe(1 if number % 2 else -1, 500, not number % 2)
    assert calibration.log_odds(-1, 500) < 0 < calibration.log_odds(1, 500) < calibration.log_odds(2, 500)
