"""Match the rules of a page's <style> elements to its elements.

Rules for a tag, a class or an id apply as written. Others (combinators, media queries) might apply, so they
can reveal whatever their last name could match, and can hide nothing.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from nbfilter.mail.css import DECLARATION, DOUBT, INERT, MAX_STYLE, may_hide

_MAX_CLASSES = 30
_MAX_SUSPECTS = 30

_SIMPLE_SELECTOR = re.compile(r"\*|[\w-]*(?:[.#][\w-]+)?")
_NAMES = re.compile(r"[.#]?[\w-]+")
_EVERY_SCREEN = re.compile(r"@media\s+(?:only\s+)?(?:all|screen)")

_Rank = tuple[bool, bool, bool, bool, int]  # doubtful (it might outweigh any other), specificity, order
_Rules = dict[str, dict[bool, tuple[_Rank, str]]]  # by selector and doubt


class Sheet(dict[tuple[str, str, str], str]):
    """Maps an element's tag, class and id to its declarations, weakest first."""

    def __init__(self, text: str) -> None:
        self.rules, self.suspects = _index(text)
        """`suspects` is a selector for at least the elements that the rules may hide, or ""."""

    def __missing__(self, element: tuple[str, str, str]) -> str:
        tag, classes, id = element
        names = ["." + name for name in classes.lower().split(None, _MAX_CLASSES)]
        names += ["#" + id.lower()] if id else []
        matched = filter(None, map(self.rules.get, ["*", tag, *names, *[tag + name for name in names]]))
        ranked = sorted([rule for rules in matched for rule in rules.values()])
        self[element] = "".join([declarations for _, declarations in ranked])
        return self[element]


@lru_cache(maxsize=32)  # senders use one template for many messages
def _index(text: str) -> tuple[_Rules, str]:
    index: _Rules = {}
    suspects = set()
    for order, (selectors, declarations, certain) in enumerate(_rules(text)):
        for selector in map(str.strip, selectors.split(",")):
            doubtful = not (certain and _SIMPLE_SELECTOR.fullmatch(selector))
            if not doubtful and may_hide(declarations):
                suspects.add(_cheap_selector(selector))
            rules = index.setdefault(_last_name(selector) if doubtful else selector, {})
            earlier = rules[doubtful][1] if doubtful in rules else ""
            added = declarations.replace(";", ";" + DOUBT) if doubtful else declarations
            rank = doubtful, "#" in selector, "." in selector, selector[:1].isalpha(), order
            rules[doubtful] = rank, (earlier + added)[-MAX_STYLE:]
    return index, ",".join(suspects) if len(suspects) <= _MAX_SUSPECTS else "*"


def _rules(text: str) -> Iterator[tuple[str, str, bool]]:
    """Selectors, the declarations that matter, and whether the rule holds on every screen."""
    certain = [True]
    for piece in INERT.sub("", text.lower()).replace("<!--", "").replace("-->", "").split("}"):
        *heads, declarations = piece.split("{")
        if not heads:
            del certain[max(len(certain) - 1, 1) :]
            continue
        for head in heads[:-1]:
            certain.append(certain[-1] and bool(_EVERY_SCREEN.fullmatch(head.strip())))
        if found := DECLARATION.findall(";" + declarations[:MAX_STYLE]):
            yield heads[-1].rpartition(";")[2], "".join([f";{n}:{v}" for _, n, v in found]), certain[-1]


def _last_name(selector: str) -> str:
    """The last tag, class or id that a selector names, before any pseudo-class or attribute test."""
    last = selector.replace(">", " ").rpartition(" ")[2].partition(":")[0].partition("[")[0]
    return str(["*", *_NAMES.findall(last)][-1])


def _cheap_selector(name: str) -> str:
    """One that is always valid, reads no attribute's value, and matches at least what `name` does."""
    if "." in name or "#" in name:
        return "[class]" if "." in name else "[id]"
    return name if name.isascii() and name.isalpha() else "*"
