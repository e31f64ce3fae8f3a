"""What each character is to the tokenizer, and which characters read as the same letter.

Defined for every code point, lone surrogates included.
"""

from __future__ import annotations

import hashlib
import unicodedata

import numpy as np
from numpy.typing import NDArray

# Roles. Zero is kept for "not looked up yet".
INVISIBLE, GAP, LETTER, SOLO = 1, 2, 3, 4

# Scripts written without spaces, or with endings glued on: each character is a word.
_UNSPACED = (
    (0x0E00, 0x0EFF),  # Thai, Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3005, 0x9FFF),  # kana, Han
    (0xAC00, 0xD7AF),  # Hangul
    (0x20000, 0x3FFFF),  # rare Han
)
_SIGNS = "!$%"
# Letters and marks that draw nothing, beside the format characters: joiner, fillers, variation selectors.
_BLANK = {0x034F, 0x115F, 0x1160, 0x17B4, 0x17B5, 0x3164, 0xFFA0, *range(0x180B, 0x1810)}
_BLANK |= {*range(0xFE00, 0xFE10), *range(0xE0100, 0xE01F0)}
_ACCENTS = {*range(0x0300, 0x0370), *range(0x20D0, 0x2100)}

# In lower case, after whichever case looks Latin: Cyrillic, Greek, Armenian, then Latin variants.
LOOK_ALIKES = str.maketrans(
    "авсԁеһніјкӏморԛѕтԝхуү" "αβϲεηικμνορτυχζ" "օսո" "ıȷɑɡɩᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘʀꜱᴛᴜᴠᴡʏᴢ",
    "abcdehhijklmopqstwxyy" "abcehikmvoptuxz" "oun" "ijagiabcdefghijklmnoprstuvwyz",
)  # fmt: skip


def plain(character: str) -> str:
    """Lower case, without width or typeface; empty for a character that draws nothing."""
    if ord(character) in _BLANK or unicodedata.category(character) == "Cf":
        return ""
    normal = unicodedata.normalize("NFKC", character)
    return (normal if len(normal) == 1 else character).lower()[0]


def fold(character: str) -> str:
    """One letter for all that a reader would take for it: `plain`, less accents and look-alikes."""
    character = plain(character)
    if not character or ord(character) in _ACCENTS:
        return ""
    base, *marks = unicodedata.normalize("NFD", character)
    return (base if _ACCENTS.issuperset(map(ord, marks)) else character).translate(LOOK_ALIKES)


def role(folded: str) -> int:
    if not folded:
        return INVISIBLE
    category = unicodedata.category(folded)
    if category[0] in "LMN":
        return SOLO if any(low <= ord(folded) <= high for low, high in _UNSPACED) else LETTER
    return SOLO if folded in _SIGNS or category in ("Sc", "So") else GAP


class Alphabet:
    """Maps each character to 64 secret bits, the same for those that fold alike, with its role lowest.

    Filled on first sight of a character, as filling all of Unicode takes seconds. Threads may race to
    write an entry: they write the same value.
    """

    def __init__(self, key: bytes) -> None:
        self._key = hashlib.blake2b(key).digest()
        self._values = np.zeros(0x110000, np.uint64)

    def secret(self, name: str) -> int:
        data = name.encode("utf-8", "surrogatepass")
        return int.from_bytes(hashlib.blake2b(data, digest_size=8, key=self._key).digest(), "little")

    def look_up(self, text: str) -> tuple[NDArray[np.uint64], NDArray[np.uint8]]:
        """The value and the role of each character."""
        points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
        while True:
            values = self._values.take(points)
            roles = values.astype(np.uint8)
            if 0 not in roles.tobytes():
                return values, roles
            for point in set(points[roles == 0].tolist()):
                folded = fold(chr(point))
                self._values[point] = self.secret(folded) & ~0xFF | role(folded)
