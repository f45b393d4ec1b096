"""SPICE's scale suffixes, in which 12.5m is 0.0125. To any other program that is 12.5 metres."""

import re
from decimal import Decimal

_POWERS = {
    **dict(zip("fpnumkxgt", (-15, -12, -9, -6, -3, 3, 6, 9, 12), strict=True)),
    **{"meg": 6, "µ": -6, "μ": -6},
}
_SCALE = "|".join(sorted(_POWERS, key=len, reverse=True))
# As in 12.5m, 4k7 and 10uF. The letters after a suffix are a unit, and are ignored.
_SCALED = re.compile(
    rf"(?<![\w.])(\d+\.?\d*|\.\d+)({_SCALE})(\d*)[a-z]*(?![\w.])".encode(), re.IGNORECASE
)
# Those that may well be a scale. 300K, 2N and 12.5mV are taken to have units.
_DOUBTFUL = re.compile(r"[\d.](?:[fpnumkxgUMG]|µ|μ|(?i:meg))\d*(?![\w/^])".encode())


def is_doubtful(text: bytes) -> bool:
    """Whether it is text, and may hold a number with a scale suffix."""
    return b"\0" not in text and bool(_DOUBTFUL.search(text))


def written_out(text: bytes, only_doubtful: bool = False) -> bytes:
    """The same with plain decimals in the place of such numbers."""

    def plain(match: re.Match[bytes]) -> bytes:
        if only_doubtful and not _DOUBTFUL.search(match[0]):
            return match[0]
        digits, suffix, decimals = (part.decode() for part in match.groups())
        number = Decimal(f"{digits}.{decimals}" if decimals and "." not in digits else digits)
        return f"{number.scaleb(_POWERS[suffix.lower()]):f}".encode()

    return _SCALED.sub(plain, text)
