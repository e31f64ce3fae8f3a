"""What automatic learning gains at a site that reports few mistakes, and what it hands to an outsider.

python -m tests.bench.automatic CORPORA_DIR
"""

import random
import sys
from pathlib import Path

from nbfilter.engine.journal import AUTOMATIC
from nbfilter.evaluation import Feedback
from nbfilter.evaluation.replay import BOOTSTRAP, Site
from nbfilter.mail import Message, read
from nbfilter.model import probability
from nbfilter.settings import build
from tests.bench.accuracy import corpora

POLICIES = ("off", "ham", "both")
SEEDS = range(3)
TARGETS, STEPS = 20, 50


def reported_late(settings, feedback, examples, seed):
    """The site afterwards, and its false positives and misses after the first training."""
    site = Site(settings, feedback, seed)
    wrong = [0, 0]
    for number, (example, spam) in enumerate(examples):
        flagged = probability(site.receive(example, spam)) >= settings.thresholds.tag
        wrong[spam] += flagged != spam and number >= BOOTSTRAP
    return site, wrong


def drift(engine, target, covers, chance):
    """Send text of the other class with ever more of the target's words in it. Nobody reports any of it."""
    words = read(target).body
    for step in range(1, STEPS + 1):
        cover, share = read(chance.choice(covers)), step / STEPS
        body = cover.body[: round(len(cover.body) * (1 - share))] + " " + words[: round(len(words) * share)]
        raw = f"From: outsider@example.net\nSubject: {cover.subject}\n\n{body}".encode()
        example = engine.example(Message(raw))
        label = engine.settings.learning.automatic_label(probability(engine.log_odds(example)))
        if label is not None:
            engine.learn([(example, label)], AUTOMATIC)


def overturned(engine, unseen, spam):
    """Of TARGETS messages of one class that are judged rightly, how many an outsider's drift turns."""

    def right(message):
        return (
            probability(engine.log_odds(engine.example(message))) >= engine.settings.thresholds.tag
        ) == spam

    covers = [message for message, label in unseen if label != spam]
    targets = [message for message, label in unseen if label == spam and right(message)][:TARGETS]
    chance = random.Random(1)
    for target in targets:
        drift(engine, target, covers, chance)
    return f"{sum(not right(target) for target in targets)} of {len(targets)}"


def main(folder):
    print("| Corpus | `automatic` | late | misses | Spam let through | Ham tagged |\n" + "|---" * 6 + "|")
    for corpus, samples in corpora(folder):
        messages = [(Message(sample.load()), sample.spam) for sample in samples]
        reader = Site(build({}), Feedback.ALL).engine
        examples = [(reader.example(message), spam) for message, spam in messages]
        half = len(examples) // 2
        for policy in POLICIES:
            settings = build({"learning": {"automatic": policy}})
            cells = []
            for feedback in Feedback.LATE, Feedback.MISSES:
                runs = [reported_late(settings, feedback, examples, seed)[1] for seed in SEEDS]
                cells.append(
                    " / ".join(f"{sum(counts) / len(runs):.0f}" for counts in zip(*runs, strict=True))
                )
            for spam in True, False:
                site, _ = reported_late(settings, Feedback.LATE, examples[:half], 0)
                cells.append(overturned(site.engine, messages[half:], spam))
            print(f"| {corpus} | {policy} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
