"""Synthetic mail from two small vocabularies: the same number always gives the same message."""

import random

SPAM = """cheap pills winner prize claim bonus casino lottery urgent offer discount miracle bitcoin profit
guaranteed exclusive unsubscribe luxury replica loan jackpot reward selected investment million deal"""
HAM = """meeting agenda review draft schedule minutes project deadline patch release lunch thursday notes
budget slides attached colleague workshop branch invoice quarter feedback roadmap ticket server report"""
COMMON = "the a to and of you for is in this with your on we please"


def message(body, subject="note", sender="sender@example.net", extra=""):
    head = f"From: {sender}\nTo: user1@example.org\nSubject: {subject}\n{extra}"
    return f"{head}Content-Type: text/plain; charset=utf-8\n\n{body}\n".replace("\n", "\r\n").encode()


def _sample(kind, vocabulary, number):
    pick = random.Random(f"{kind}{number}")
    words = vocabulary.split()
    lines = (" ".join(pick.choices(words + COMMON.split(), k=10)) for _ in range(5))
    subject, sender = " ".join(pick.sample(words, 3)), f"{pick.choice(words)}@example.net"
    return message("\n".join(lines), subject, sender, f"Message-ID: <{pick.getrandbits(60)}@example.net>\n")


def spam(number):
    return _sample("spam", SPAM, number)


def ham(number):
    return _sample("ham", HAM, number)


def stranger(number, words=60):
    """Text that shares no word with any other sample."""
    pick = random.Random(f"stranger{number}")
    text = ["".join(pick.choices("abcdefghijklmnopqrstuvwxyz", k=8)) for _ in range(words)]
    return message("\n".join(text[2:]), " ".join(text[:2]))


def write(folder, messages):
    folder.mkdir(parents=True, exist_ok=True)
    for number, raw in enumerate(messages):
        (folder / f"{number:05}.eml").write_bytes(raw)
    return folder
