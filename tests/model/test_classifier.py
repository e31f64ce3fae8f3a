"""The API on plain tokens: the worked examples, and scikit-learn as an oracle."""

import doctest
import math
import random
from pathlib import Path

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import BernoulliNB, MultinomialNB

from nbfilter.model import KINDS, Classifier


def exactly(value):
    return pytest.approx(value, rel=1e-14, abs=0)


def test_the_multinomial_worked_example():
    classifier = Classifier("multinomial", smoothing=1)
    for text in "cheap viagra offer", "cheap replica watch":
        classifier.learn(text.split(), "spam")
    for text in "meeting schedule today", "project deadline today":
        classifier.learn(text.split(), "ham")
    assert classifier.priors() == {"ham": 0.5, "spam": 0.5}
    assert classifier.token_likelihoods("cheap")["spam"] == exactly(3 / 16)
    assert classifier.token_likelihoods("today")["spam"] == exactly(1 / 16)
    assert classifier.likelihoods(["cheap", "today"]) == exactly({"ham": 3 / 256, "spam": 3 / 256})
    assert classifier.joints(["cheap", "today"]) == exactly({"ham": 3 / 512, "spam": 3 / 512})
    assert classifier.posteriors(["cheap", "today"])["spam"] == 0.5
    assert classifier.posteriors(["cheap"])["spam"] == exactly(0.75)


def test_the_bernoulli_worked_example():
    classifier = Classifier("bernoulli", smoothing=0, classes=("A", "B"))
    for label, rows in {"A": ["x1 x2", "x1", "x1 x2"], "B": ["x2", "", "x2"]}.items():
        for row in rows:
            classifier.learn(row.split(), label)
    assert classifier.joints(["x1"]) == exactly({"A": 1 / 6, "B": 0})
    assert classifier.posteriors(["x1"]) == {"A": 1, "B": 0}
    assert classifier.predict(["x1"]) == "A"


def test_the_manual_is_right():
    results = doctest.testfile(str(Path(__file__).parents[2] / "docs/models.md"), module_relative=False)
    assert results.attempted and not results.failed


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("kind", "oracle"), [("multinomial", MultinomialNB), ("bernoulli", BernoulliNB)])
def test_agrees_with_scikit_learn_also_after_forgetting(kind, oracle, seed):
    pick = random.Random(seed)
    alpha = pick.choice([0.01, 0.5, 1, 3])

    def document():
        return [f"w{int(pick.paretovariate(0.4))}" for _ in range(pick.choice([0, 3, 40, 1500]))]

    corpus = [(document(), pick.choice(["ham", "ham", "spam"])) for _ in range(60)]
    classifier = Classifier(kind, alpha)
    for tokens, label in corpus:
        classifier.learn(tokens, label)
    for _ in range(2):
        vectorizer = CountVectorizer(analyzer=list)
        documents, labels = zip(*corpus, strict=True)
        fitted = oracle(alpha=alpha).fit(vectorizer.fit_transform(documents), labels)
        for tokens in [document() for _ in range(10)]:
            row = vectorizer.transform([tokens])
            joints, posteriors = classifier.joints(tokens, log=True), classifier.posteriors(tokens, log=True)
            np.testing.assert_allclose(list(joints.values()), fitted.predict_joint_log_proba(row)[0])
            np.testing.assert_allclose(list(posteriors.values()), fitted.predict_log_proba(row)[0], atol=1e-8)
        for _ in range(25):
            classifier.forget(*corpus.pop(pick.randrange(len(corpus))))


@pytest.mark.parametrize("kind", KINDS)
def test_zero_probabilities_give_a_finite_answer(kind):
    classifier = Classifier(kind, smoothing=0)
    for tokens, label in (["a"], "spam"), (["b"], "ham"), ([], "ham"):
        for document in [], ["a"], ["a", "b"], ["new"]:
            assert math.isfinite(classifier.log_odds(document))
            assert sum(classifier.posteriors(document).values()) == pytest.approx(1)
        classifier.learn(tokens, label)
    assert (classifier.predict(["a"]), classifier.predict(["b"])) == ("spam", "ham")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda c: c.learn("cheap pills", "spam"), "list of tokens"),
        (lambda c: c.learn(["cheap"], "junk"), "label must be"),
        (lambda c: c.forget(["cheap"], "spam"), "not learned"),
        (lambda c: c.joints(["cheap"]), "posteriors only"),
        (lambda c: Classifier("gaussian"), "kind must be"),
        (lambda c: Classifier(smoothing=-1), "smoothing must be"),
        (lambda c: Classifier(classes=("a", "b", "c")), "two different"),
    ],
)
def test_misuse_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(Classifier())
