import pytest

from nbfilter.evaluation import Feedback, replay
from nbfilter.evaluation.replay import Site
from nbfilter.mail import Message
from nbfilter.settings import build
from tests.harness import samples
from tests.harness.daemon import Daemon
from tests.harness.servers import wait_until

FIRST, DELAY = 100, 100


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(replay, "BOOTSTRAP", FIRST)
    monkeypatch.setattr(replay, "DELAY", DELAY)


def trained(feedback, **learning):
    site = Site(build({"learning": learning}), feedback)
    for number in range(FIRST // 2):
        gained(site, [samples.spam(number)], True), gained(site, [samples.ham(number)], False)
    assert site.engine.examples == (FIRST // 2, FIRST // 2)
    return site


def gained(site, raws, spam):
    """The ham and spam examples that these messages add."""
    before = site.engine.examples
    for raw in raws:
        site.receive(site.engine.example(Message(raw)), spam)
    return tuple(now - then for now, then in zip(site.engine.examples, before, strict=True))


def test_a_message_is_scored_before_it_is_learned_and_a_duplicate_is_learned_once():
    site = trained(Feedback.ALL)
    example = site.engine.example(Message(samples.stranger(1)))
    before = site.engine.log_odds(example)
    assert site.receive(example, True) == before < site.engine.log_odds(example)
    assert gained(site, [samples.stranger(1)], True) == (0, 0)


def test_only_mistakes_are_learned_after_the_first_messages():
    site = trained(Feedback.ERRORS)
    assert gained(site, [samples.spam(900)], True) == (0, 0)
    assert gained(site, [samples.ham(900)], True) == (0, 1)


@pytest.mark.parametrize(("feedback", "fewest", "most"), [(Feedback.LATE, 35, 65), (Feedback.MISSES, 2, 20)])
def test_some_false_positives_are_reported_late(feedback, fewest, most):
    site = trained(feedback)
    assert gained(site, map(samples.spam, range(900, 900 + DELAY)), False) == (0, 0)
    assert fewest <= gained(site, [samples.ham(0)] * (DELAY + 1), False)[0] <= most


@pytest.mark.parametrize(("automatic", "expected"), [("off", (0, 0)), ("ham", (1, 0)), ("both", (1, 1))])
def test_automatic_learning_takes_only_sure_verdicts(automatic, expected):
    site = trained(Feedback.LATE, automatic=automatic, certainty=0.95)
    assert gained(site, [samples.ham(900), samples.spam(900), samples.stranger(1)], True) == expected


def test_the_daemon_learns_on_its_own_only_once_asked_to(tmp_path):
    with Daemon(tmp_path).train() as daemon:
        daemon.send(samples.ham(900))
        daemon.reload(learning={"automatic": "ham", "certainty": 0.95})
        daemon.send(samples.spam(900))
        daemon.send(samples.ham(901))
        wait_until(lambda: daemon.status()["ham"] > 60)
        assert (daemon.status()["ham"], daemon.status()["spam"]) == (61, 60)
