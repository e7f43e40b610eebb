"""A tenant may pick any colour, so the shades that carry text are worked out to keep it readable (WCAG AA)."""

from functools import lru_cache

WHITE, BLACK = "#ffffff", "#000000"
_READABLE = 4.5


def contrast(one: str, other: str) -> float:
    darker, lighter = sorted(map(_luminance, (one, other)))
    return (lighter + 0.05) / (darker + 0.05)


@lru_cache(maxsize=1024)
def text_on(background: str) -> str:
    return WHITE if contrast(background, WHITE) >= _READABLE else BLACK


@lru_cache(maxsize=1024)
def readable(color: str, background: str) -> str:
    """Return `color`, made just so much darker or lighter that it can be read on `background`."""
    pairs = list(zip(_channels(color), _channels(text_on(background)), strict=True))
    shades = ("#" + bytes(own + (far - own) * step // 20 for own, far in pairs).hex() for step in range(21))
    return next(shade for shade in shades if contrast(shade, background) >= _READABLE)


def _channels(color: str) -> bytes:
    return bytes.fromhex(color[1:])


def _luminance(color: str) -> float:
    shares = (each / 255 for each in _channels(color))
    red, green, blue = (each / 12.92 if each <= 0.04045 else ((each + 0.055) / 1.055) ** 2.4 for each in shares)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue
