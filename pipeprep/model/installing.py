"""The command that installs optional libraries, for every message about a missing extra."""

from contextlib import suppress

# Left to itself, pip replaces these to suit the newest release of a library. That breaks a running
# notebook, and whatever else was built for them. If they are named, it picks a release that fits.
_KEPT = ("numpy", "pillow")


def install_command(*libraries: str) -> str:
    from importlib.metadata import PackageNotFoundError, version  # It is slow to import.

    words = [library.replace("_", "-") for library in libraries]
    for name in _KEPT:
        with suppress(PackageNotFoundError):  # Pillow-SIMD has a name of its own.
            words.append(f"{name}=={version(name)}")
    return f"pip install {' '.join(words)}"
