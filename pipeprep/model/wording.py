"""Numbers and users' text, as messages and summaries show them."""

from collections.abc import Iterable


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def byte_size(count: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("KB", 1e3)):
        if count >= scale:
            return f"{count / scale:.{int(count < 10 * scale)}f} {unit}"
    return f"{count:.0f} bytes"


def duration(seconds: float) -> str:
    if seconds >= 120:
        return f"{seconds / 60:.1f} min"
    return f"{seconds:.{2 if seconds < 1 else 1}f} s"


def dimensions(shape: Iterable[int | None]) -> str:
    """A side that differs from row to row is None, and shows as a question mark."""
    return "x".join("?" if side is None else str(side) for side in shape)


def listed(names: Iterable[object], most: int = 12) -> str:
    words = [printable(str(name)) for name in names]
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if words[most:] else "")


def printable(text: str) -> str:
    """Escape control characters, which would otherwise command the user's terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def without_surrogates(text: str) -> str:
    """In an ASCII locale, an argument's other bytes arrive as surrogates. Read them as UTF-8."""
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape")
