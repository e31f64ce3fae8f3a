"""The results of `evaluate` as one HTML page that loads nothing and runs nothing."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jinja2
import numpy as np

from nbfilter.evaluation.charts import COLOURS, Axis, Line, chart, count_axis
from nbfilter.evaluation.corpus import Sample
from nbfilter.evaluation.measures import Scores
from nbfilter.mail import Message

_WORST = 15
_RANGE = 16  # of log-odds in the histogram
_RATES = {0.0001: "0", 0.001: "0.1%", 0.01: "1%", 0.1: "10%", 1: "100%"}
_SHARES = {0: "0", 0.25: "0.25", 0.5: "0.5", 0.75: "0.75", 1: "1"}


class Mistake(NamedTuple):
    number: int
    probability: float
    author: str
    subject: str
    source: str


def render(
    heading: str,
    samples: Sequence[Sample],
    runs: Mapping[str, Scores],
    figures: Mapping[str, Mapping[str, str]],
    tag: float,
) -> str:
    """`runs` and `figures` are by kind of model. The histogram and the mistakes are those of the first."""
    coloured = list(zip(runs.values(), COLOURS, strict=False))
    first = coloured[0][0]
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return environment.get_template("report.html").render(
        heading=heading,
        figures=figures,
        colours=COLOURS,
        roc=_roc(coloured),
        learning=_learning(coloured, tag),
        histogram=_histogram(first),
        calibration=_calibration(coloured),
        tag=tag,
        mistakes={
            "Ham that scored highest": _worst(samples, first, False),
            "Spam that scored lowest": _worst(samples, first, True),
        },
    )


def _roc(runs: Sequence[tuple[Scores, str]]) -> str:
    lines = []
    for scores, colour in runs:
        rates = (counts / size for counts, size in zip(scores.roc(), scores.sizes, strict=True))
        lines.append(Line(list(zip(*rates, strict=True)), colour))
    return chart(Axis("ham flagged", _RATES, math.log), Axis("spam missed", _RATES, math.log), lines)


def _learning(runs: Sequence[tuple[Scores, str]], tag: float) -> str:
    totals = [(((scores.probabilities >= tag) != scores.spam).cumsum(), colour) for scores, colour in runs]
    lines = [Line(list(enumerate(total, 1))[:: -(len(total) // 500 + 1)], colour) for total, colour in totals]
    most = max(total[-1] for total, _ in totals)
    return chart(count_axis("messages seen", len(runs[0][0])), count_axis("mistakes so far", most), lines)


def _histogram(scores: Scores) -> str:
    edges = np.arange(-_RANGE, _RANGE + 1)
    lines = []
    for side, colour in zip((~scores.spam, scores.spam), COLOURS, strict=False):
        counts, _ = np.histogram(scores.log_odds[side].clip(-_RANGE, _RANGE), edges)
        lines.append(Line(list(zip(edges.repeat(2)[1:-1], counts.repeat(2), strict=True)), colour))
    powers = range(math.ceil(math.log10(len(scores))) + 1)
    return chart(
        Axis("log-odds of spam", {edge: str(edge) for edge in range(-_RANGE, _RANGE + 1, 4)}),
        Axis("messages", {0: "0"} | {10**power: f"{10**power:,}" for power in powers}, math.log1p),
        lines,
    )


def _calibration(runs: Sequence[tuple[Scores, str]]) -> str:
    lines = [Line([(0, 0), (1, 1)], "#999")]
    for scores, colour in runs:
        lines.append(
            Line([(each.predicted, each.observed) for each in scores.settled().reliability()], colour, True)
        )
    return chart(Axis("predicted probability", _SHARES), Axis("share that was spam", _SHARES), lines)


def _worst(samples: Sequence[Sample], scores: Scores, spam: bool) -> list[Mistake]:
    wrongness = np.where(scores.spam == spam, -scores.log_odds if spam else scores.log_odds, 0)
    mistakes = []
    for index in np.argsort(-wrongness, kind="stable")[:_WORST].tolist():
        if wrongness[index] > 0:
            message = Message(samples[index].load())
            author, subject = message.header("from")[:100], message.header("subject")[:200]
            mistakes.append(
                Mistake(index + 1, scores.probabilities[index], author, subject, samples[index].source)
            )
    return mistakes
