"""What every command returns, and the layout of its summary."""

import textwrap
from dataclasses import asdict
from typing import Any

_WIDTH = 79


class Report:
    """A report prints as the command's summary, and `to_dict()` gives its JSON.

    `ok` is false only if `verify` found a problem. An output's `status` is "written", "updated",
    "repaired" or "up to date".
    """

    def __init_subclass__(cls) -> None:
        # A notebook shows the repr, and `dataclass` makes one for each class that lacks its own.
        cls.__repr__ = cls.__str__  # type: ignore[method-assign]

    @property
    def ok(self) -> bool:
        return True

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok} | asdict(self)  # type: ignore[call-overload,no-any-return]


def paragraph(text: str, opening: str = "") -> str:
    """`opening` and then `text`, wrapped for a terminal, with later lines indented to match."""
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=opening,
        subsequent_indent=" " * len(opening),
        break_long_words=False,
        break_on_hyphens=False,
    )


def entry(name: str, text: str) -> str:
    return paragraph(text, f"  {name:<12}")


def tally_text(counts: dict[str, int]) -> str:
    return "; ".join(f"{count:,} {words}" for words, count in counts.items())
