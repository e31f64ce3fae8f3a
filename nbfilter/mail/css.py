"""The little of CSS that decides whether text can be seen.

Whatever is not understood counts as visible: taking padding for text costs some accuracy, while taking
text for padding would let a sender blind the filter.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

MAX_STYLE = 3000  # characters of the declarations that apply to one element
MAX_SHEET = 100_000
_MAX_CLASSES = 30

Colour = tuple[int, ...]  # red, green, blue
_Meaning = tuple[bool, str, Any]  # important, property, value; of a yes-or-no property, True hides
_Rule = tuple[tuple[bool, bool, bool, int], str]  # rank in the cascade, declarations
_UNKNOWN: Colour = ()
_TRANSPARENT: Colour = (-1,)
_NAMED = {
    "white": "ffffff", "snow": "fffafa", "ivory": "fffff0", "ghostwhite": "f8f8ff", "floralwhite": "fffaf0",
    "mintcream": "f5fffa", "azure": "f0ffff", "whitesmoke": "f5f5f5", "black": "000000", "silver": "c0c0c0",
    "gray": "808080", "grey": "808080", "red": "ff0000", "maroon": "800000", "yellow": "ffff00",
    "lime": "00ff00", "green": "008000", "blue": "0000ff", "navy": "000080", "purple": "800080",
}  # fmt: skip
_CONTRAST = 16  # of 255, in the channel that differs most
_LIGHT = 0xDD  # in every channel
_SMALLEST = 2  # pixels; type this small is a line of dots
_PIXELS = {"": 1, "px": 1, "pt": 4 / 3, "rem": 16, "em": 16, "%": 0.16}

_LENGTH = re.compile(r"([+-]?(?:\d{1,9}(?:\.\d{0,9})?|\.\d{1,9}))(px|pt|r?em|%|)")
_HEX = re.compile(r"#?([0-9a-f]{6}|[0-9a-f]{3})")
_RGB = re.compile(r"rgba?\( *(\d{1,3})[, ]+(\d{1,3})[, ]+(\d{1,3})(?:[,/ ]+(\d?\.\d+|\d))? *\)")
# Comments, strings and addresses: what looks like a declaration inside them is none.
_INERT = re.compile(r"""/\*.*?(?:\*/|\Z)|"[^"]*"?|'[^']*'?|\((?<=url\()[^)]*""", re.DOTALL)
_SIMPLE_SELECTOR = re.compile(r"\*|[\w-]*(?:[.#][\w-]+)?")
_NAMES = re.compile(r"[.#]?[\w-]+")
_EVERY_SCREEN = re.compile(r"@media\s+(?:only\s+)?(?:all|screen)")
_SUSPECT = re.compile(
    r""";\s*(?: display \s*:\s* n | visibility | opacity | overflow | position
    | font(?:-size)? \s*:\s* (?=[\d.+]) \+?0*
        (?: (?:[0-6](?:\.\d*)?)? (?:p[xt]|[\s;/!]|$) | r?em | \.[0-3] | [0-3]?\d?% )
    | color \s*:\s*
        (?: \#?[c-f].[c-f] | rgb\(\s*2 | rgba | [a-z]*white | snow | ivory | mint | azure | trans | none )
    | background(?:-color)? \s*:\s*
        (?! \s | \#?[ef].[ef].[ef] | \#?[ef]{3}\b | white | trans | none | url ) )""",
    re.VERBOSE,
)
_DOUBT = "?"  # in front of a declaration that may or may not apply


class Look(NamedTuple):
    """What text inherits from the elements around it."""

    size: float = 16
    colour: Colour = (0, 0, 0)
    background: Colour = (255, 255, 255)
    invisible: bool = False
    legible: bool = True
    usual: bool = True
    """Dark, readable type on a light ground: only a style that `is_unusual` can make it illegible."""


_PLAIN = Look()


@lru_cache(maxsize=1024)
def may_hide(declarations: str) -> bool:
    """A quick screen: unless this is true, these declarations leave a usual look usual."""
    return "/*" in declarations or _SUSPECT.search(";" + declarations.lower()) is not None


def inside(look: Look, declarations: str) -> Look | None:
    """The look within an element that has these declarations, or None if nothing in it can show."""
    if len(declarations) > MAX_STYLE or "\\" in declarations:  # an escape could spell anything
        return _PLAIN
    return _inside(look, _parse(declarations)) if declarations else look


@lru_cache(maxsize=1024)
def _inside(look: Look, meanings: tuple[_Meaning, ...]) -> Look | None:
    # Later declarations win, and important ones win over the rest.
    get = {name: value for _, name, value in sorted(meanings, key=itemgetter(0))}.get
    cropped = get("overflow") and (get("height") or get("max-height") or get("width") or get("max-width"))
    if get("display") or get("opacity") or cropped or (get("position") and (get("left") or get("top"))):
        return None
    size = get("font", look.size)
    size = -size * look.size if size < 0 else size
    colour, background = get("color", look.colour), get("background", look.background)
    background = look.background if background == _TRANSPARENT else background
    background = _UNKNOWN if get("image") else background
    invisible = get("visibility", look.invisible)
    stands_out, dark_on_light = _compare(colour, background)
    legible = size > _SMALLEST and not invisible and stands_out
    return Look(
        size, colour, background, invisible, legible, legible and dark_on_light and size > 3 * _SMALLEST
    )


@lru_cache(maxsize=256)
def _compare(colour: Colour, background: Colour) -> tuple[bool, bool]:
    """Whether the colour stands out, and whether it is dark on light."""
    contrast = max((abs(a - b) for a, b in zip(colour, background, strict=False)), default=255)
    dark_on_light = min(colour, default=0) < _LIGHT - _CONTRAST and min(background, default=255) >= _LIGHT
    return colour != _TRANSPARENT and contrast > _CONTRAST, dark_on_light


@lru_cache(maxsize=1024)
def _parse(declarations: str) -> tuple[_Meaning, ...]:
    return tuple(
        filter(None, map(_meaning, _DECLARATION.findall(";" + _INERT.sub("", declarations.lower()))))
    )


@lru_cache(maxsize=1024)
def _meaning(declaration: tuple[str, str, str]) -> _Meaning | None:
    doubtful, name, value = declaration
    value, important, _ = value.partition("!")
    if name.startswith("background") and ("url" in value or "gradient" in value):
        return bool(important), "image", True
    if value.strip() in ("", "inherit") or name == "background-image":
        return None
    meaning = _PROPERTIES[name](value.strip())
    if doubtful:  # it may reveal text, but not hide it
        if meaning is True or (isinstance(meaning, float) and abs(meaning) <= _SMALLEST):
            return None
        meaning = _UNKNOWN if isinstance(meaning, tuple) else meaning
    return (
        bool(important),
        "background" if "background" in name else name.replace("font-size", "font"),
        meaning,
    )


def _below(limit: float) -> Callable[[str], bool]:
    return lambda value: bool(
        (size := _LENGTH.fullmatch(value)) and float(size[1]) * _PIXELS[size[2]] < limit
    )


def _size(value: str) -> float:
    """Pixels, or if negative a multiple of the parent's size."""
    size = _LENGTH.fullmatch(value)
    if not size or float(size[1]) < 0:
        return 16.0
    return float(size[1]) * _PIXELS[size[2]] / (-16 if size[2] in ("em", "%") else 1)


def _colour(value: str) -> Colour:
    if digits := _HEX.fullmatch(_NAMED.get(value, value)):
        return tuple(bytes.fromhex(digits[1] if len(digits[1]) == 6 else "".join(2 * d for d in digits[1])))
    if rgb := _RGB.fullmatch(value):
        alpha = float(rgb[4] or 1)
        return _TRANSPARENT if alpha < 0.05 else _UNKNOWN if alpha < 1 else tuple(map(int, rgb.groups()[:3]))
    return _TRANSPARENT if value in ("transparent", "none") else _UNKNOWN


_PROPERTIES: dict[str, Callable[[str], Any]] = {
    "display": lambda value: value == "none",
    "visibility": lambda value: value in ("hidden", "collapse"),
    "opacity": _below(0.05),
    "overflow": lambda value: value == "hidden",
    **dict.fromkeys(("height", "max-height", "width", "max-width"), _below(1.01)),
    "position": lambda value: value in ("absolute", "fixed", "relative"),
    **dict.fromkeys(("left", "top"), _below(-900)),
    "font-size": _size,
    "font": lambda value: _size(value.partition(" ")[0].partition("/")[0]),
    **dict.fromkeys(("color", "background", "background-color", "background-image"), _colour),
}
_DECLARATION = re.compile(rf";(\{_DOUBT}?)\s*({'|'.join(_PROPERTIES)})\s*:([^;]*)")


class Sheet(dict[tuple[str, str, str], str]):
    """Maps an element's tag, class and id to the declarations that the page's <style> elements give it.

    Rules for a tag, a class or an id apply as written. Others (combinators, media queries) might apply, so
    they can reveal whatever their last name could match, and can hide nothing.
    """

    def __init__(self, text: str) -> None:
        self.rules, self.suspects = _index(text[:MAX_SHEET])
        """`selectors` lists, each after a comma, what matches the elements that the rules make unusual."""

    def __missing__(self, element: tuple[str, str, str]) -> str:
        tag, classes, id = element
        names = ["." + name for name in classes.lower().split()[:_MAX_CLASSES]] if classes else []
        names += ["#" + id.lower()] if id else []
        rules = filter(None, map(self.rules.get, ["*", tag, *names, *[tag + name for name in names]]))
        self[element] = "".join([declarations for _, declarations in sorted(rules)])
        return self[element]


@lru_cache(maxsize=128)  # senders use one template for many messages
def _index(text: str) -> tuple[dict[str, _Rule], str]:
    index: dict[str, _Rule] = {}
    unusual = set()
    for order, (selectors, declarations, certain) in enumerate(_rules(text)):
        suspect = certain and may_hide(declarations)
        doubtful = _DOUBT + declarations.replace(";", ";" + _DOUBT)
        for selector in map(str.strip, selectors.split(",")):
            simple = _SIMPLE_SELECTOR.fullmatch(selector)
            name = selector if simple else _last_name(selector)
            rank = "#" in selector, "." in selector, selector[:1].isalpha(), order
            earlier = index[name][1] if name in index else ""
            index[name] = rank, f"{earlier};{declarations if simple and certain else doubtful}"[-MAX_STYLE:]
            if simple and suspect:
                unusual.add(_selector(name))
    return index, ",".join(unusual) if len(unusual) <= 30 else "*"


def _selector(name: str) -> str:
    """A selector that is always valid and cheap, and matches at least what `name` does."""
    if "." in name or "#" in name:
        return "[class]" if "." in name else "[id]"
    return name if name.isascii() and name.isalpha() else "*"


def _rules(text: str) -> Iterator[tuple[str, str, bool]]:
    """Selectors, declarations, and whether the rule holds on every screen."""
    certain = [True]
    for piece in _INERT.sub("", text.lower()).replace("<!--", "").replace("-->", "").split("}"):
        *heads, declarations = piece.split("{")
        if not heads:
            del certain[max(len(certain) - 1, 1) :]
            continue
        for head in heads[:-1]:
            certain.append(certain[-1] and bool(_EVERY_SCREEN.fullmatch(head.strip())))
        if relevant := _DECLARATION.findall(";" + declarations[:MAX_STYLE]):
            yield heads[-1].rpartition(";")[2], ";".join([f"{n}:{v}" for _, n, v in relevant]), certain[-1]


def _last_name(selector: str) -> str:
    """The last tag, class or id that a selector names, before any pseudo-class or attribute test."""
    last = selector.replace(">", " ").rpartition(" ")[2].partition(":")[0].partition("[")[0]
    return str(["*", *_NAMES.findall(last)][-1])
