"""The command that installs optional libraries, for every message about a missing extra."""

from contextlib import suppress

# Left to itself, pip replaces these to suit the newest release of a library. That breaks a running
# notebook, and whatever else was built for them. If they are named, it picks a release that fits.
_KEPT = ("numpy", "pillow")
_PACKAGES = {"yaml": "pyyaml"}  # those that are not named like their module


def install_command(*libraries: str) -> str:
    # These are slow to import.
    from importlib.metadata import PackageNotFoundError, version

    from numpy.lib import NumpyVersion

    pins = {}
    for name in _KEPT:
        with suppress(PackageNotFoundError):  # Pillow-SIMD has a name of its own.
            pins[name] = f"{name}=={version(name)}"
    if "tensorflow" in libraries and NumpyVersion(version("numpy")) >= "2.6.0":
        pins["numpy"] = '"numpy<2.6"'  # It would install beside this NumPy, and not import.
    names = [_PACKAGES.get(library, library.replace("_", "-")) for library in libraries]
    return f"pip install {' '.join([*names, *pins.values()])}"
