"""Numbers and users' text, as messages and summaries show them."""

import re
from collections.abc import Iterable


def counted(number: int, noun: str, plural: str = "") -> str:
    if number != 1:
        noun = plural or f"{noun}s"
    return f"{number:,} {noun}"


def plural(name: str) -> str:
    """Of a field's name, which may be one already."""
    return name.removesuffix("s") + "s"


def byte_size(count: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("KB", 1e3)):
        if count >= scale:
            decimals = 1 if count < 10 * scale else 0
            return f"{count / scale:.{decimals}f} {unit}"
    return f"{count:.0f} bytes"


def duration(seconds: float) -> str:
    if seconds >= 120:
        return f"{seconds / 60:.1f} min"
    return f"{seconds:.2f} s" if seconds < 1 else f"{seconds:.1f} s"


def dimensions(shape: Iterable[int | None]) -> str:
    """A side that differs from row to row is None, and shows as a question mark."""
    return "x".join("?" if side is None else str(side) for side in shape)


def listed(names: Iterable[object], most: int = 12) -> str:
    words = [printable(str(name)) for name in names]
    shown = ", ".join(words[:most])
    return f"{shown} and {len(words) - most:,} more" if len(words) > most else shown


def printable(text: str) -> str:
    """A user's name or value, for a message. It is quoted if part of it could pass for a flag."""
    return repr(text) if re.search(r"(?<![^\s(])--[a-z]", text) else escaped(text)


def escaped(text: str) -> str:
    """Escape control characters, which would otherwise command the user's terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shortened(text: str, most: int = 250) -> str:
    """Text of any length, without its middle if it has over `most` characters."""
    kept = (most - 5) // 2
    return text if len(text) <= most else f"{text[:kept]} ... {text[-kept:]}"


def without_surrogates(text: str) -> str:
    """In an ASCII locale, an argument's other bytes arrive as surrogates. Read them as UTF-8."""
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape")
