"""File names between pipeprep and the operating system.

Inside pipeprep a name is the text that its bytes mean in UTF-8, whatever the locale, so that it
is the same in a table, in a store and on another machine. Python spells names in the locale's
encoding instead. Bytes that are not UTF-8 are kept as surrogates, and so survive both ways.
"""

import os
import sys

_SAME_SPELLING = sys.getfilesystemencoding() == "utf-8"  # always, on Windows and macOS


def to_system(name: str) -> str:
    """The name as `open` and `os` take it."""
    if _SAME_SPELLING or name.isascii():
        return name
    return os.fsdecode(name.encode("utf-8", "surrogateescape"))


def from_system(name: str) -> str:
    """A name from `os` or the command line, as pipeprep spells it."""
    if _SAME_SPELLING or name.isascii():
        return name
    try:
        return os.fsencode(name).decode("utf-8", "surrogateescape")
    except UnicodeEncodeError:  # The locale cannot spell it, so it was text from a program.
        return name
