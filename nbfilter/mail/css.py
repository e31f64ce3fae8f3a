"""The little of CSS that decides whether text can be seen.

Whatever is not understood counts as visible: taking padding for text costs some accuracy, while taking
text for padding would let a sender blind the filter.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

MAX_STYLE = 3000  # characters of the declarations that apply to one element
DOUBT = "?"  # in front of a declaration that may or may not apply

Colour = tuple[int, ...]  # red, green, blue
_Meaning = tuple[bool, str, Any]  # important, property, value; of a yes-or-no property, True hides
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
_SHORTHANDS = {"font-size": "font", "background-color": "background"}
_PIXELS = {"": 1, "px": 1, "pt": 4 / 3, "rem": 16, "em": 16}

_LENGTH = re.compile(r"([+-]?(?:\d{1,9}(?:\.\d{0,9})?|\.\d{1,9}))(px|pt|r?em|%|)")
_HEX = re.compile(r"#?([0-9a-f]{6}|[0-9a-f]{3})")
_RGB = re.compile(r"rgba?\( *(\d{1,3})[, ]+(\d{1,3})[, ]+(\d{1,3})(?:[,/ ]+(\d?\.\d+|\d))? *\)")
# Comments, strings and addresses: what looks like a declaration inside them is none.
INERT = re.compile(r"""/\*.*?(?:\*/|\Z)|"[^"]*"?|'[^']*'?|\((?<=url\()[^)]*""", re.DOTALL)
# All that could hide text, and for speed little else: rare properties, small type, pale ink, a dark ground.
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


class Look(NamedTuple):
    """What text inherits from the elements around it."""

    size: float = 16
    colour: Colour = (0, 0, 0)
    background: Colour = (255, 255, 255)
    invisible: bool = False
    legible: bool = True
    usual: bool = True
    """Dark, readable type on a light ground: only a style that `may_hide` can make it illegible."""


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
    usual = legible and dark_on_light and size > 3 * _SMALLEST
    return Look(size, colour, background, invisible, legible, usual)


@lru_cache(maxsize=256)
def _compare(colour: Colour, background: Colour) -> tuple[bool, bool]:
    """Whether the colour stands out, and whether it is dark on light."""
    contrast = max((abs(a - b) for a, b in zip(colour, background, strict=False)), default=255)
    dark_on_light = min(colour, default=0) < _LIGHT - _CONTRAST and min(background, default=255) >= _LIGHT
    return colour != _TRANSPARENT and contrast > _CONTRAST, dark_on_light


@lru_cache(maxsize=1024)
def _parse(declarations: str) -> tuple[_Meaning, ...]:
    found = DECLARATION.findall(";" + INERT.sub("", declarations.lower()))
    return tuple(filter(None, map(_meaning, found)))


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
    return bool(important), _SHORTHANDS.get(name, name), meaning


def _below(limit: float) -> Callable[[str], bool]:
    def test(value: str) -> bool:
        size = _LENGTH.fullmatch(value)
        if size and size[2] == "%":  # of a box whose size we do not know
            return float(size[1]) == 0 < limit
        return size is not None and float(size[1]) * _PIXELS[size[2]] < limit

    return test


def _size(value: str) -> float:
    """Pixels, or if negative a multiple of the parent's size."""
    size = _LENGTH.fullmatch(value)
    if not size or float(size[1]) < 0:
        return 16.0
    return float(size[1]) * {**_PIXELS, "em": -1, "%": -0.01}[size[2]]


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
DECLARATION = re.compile(rf";(\{DOUBT}?)\s*({'|'.join(_PROPERTIES)})\s*:([^;]*)")
