"""How a store knows a user's function: by what it makes of a fixed picture, the probe.

A recipe's `transform_hash` or `decode_hash` holds a digest of the code, the probe's type, and a
sketch of each result. A sketch is a few random sums of the values, so that the distance between two
sketches estimates that between the results. Where the probe tells nothing, the code decides.
"""

import random
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.model.recipe import CHOICES, Steps

Role = Literal["transform", "decode"]
ROLES: tuple[Role, ...] = ("transform", "decode")
# The root mean square of a difference that rounding explains, in levels. See `level_of`.
TOLERANCE = 0.5
PROBE_SIDE = 128
_SUMS = 16
# The function raised or was random; it left the probe as it was, as many different ones would.
UNKNOWN, _UNCHANGED = "-", "="
# A function that seems to differ is run this often, in case it is random only now and then.
_RUNS_BEFORE_REFUSING = 32
_SKETCH = rf"[-=]|[0-9a-f]{{{8 * (_SUMS + 1)}}}"
_RECORD = re.compile(rf"(\w+) (\d{{1,3}})x({'|'.join(CHOICES['dtype'])})((?: (?:{_SKETCH}))+)")
_SEEDING = threading.RLock()


class Fingerprint(NamedTuple):
    name: str
    code: str = ""  # empty in a store that was written before functions were probed
    depth: int = 3
    dtype: str = "uint8"
    sketches: tuple[str, ...] = (UNKNOWN,)  # each as `sketch_of` gives it

    @classmethod
    def recorded(cls, steps: Steps, role: Role) -> "Fingerprint | None":
        for step in steps:
            if name := getattr(step, role):
                found = _RECORD.fullmatch(str(getattr(step, f"{role}_hash")))
                if not found:
                    return cls(name)
                return cls(name, found[1], int(found[2]), found[3], tuple(found[4].split()))
        return None

    def fields(self, role: Role) -> dict[str, Any]:
        text = " ".join([self.code, f"{self.depth}x{self.dtype}", *self.sketches])
        return {role: self.name, f"{role}_hash": text}

    def acts_like(self, other: "Fingerprint") -> bool:
        if not (self.code and other.code):
            return str(self.name).partition(":")[2] == str(other.name).partition(":")[2]
        pairs = list(zip(self.sketches, other.sketches, strict=False))
        if (self.depth, self.dtype) != (other.depth, other.dtype):
            pairs = []
        known = [pair for pair in pairs if UNKNOWN not in pair and set(pair) != {_UNCHANGED}]
        has_gaps = not known or any(pair.count(UNKNOWN) == 1 for pair in pairs)
        if has_gaps and self.code != other.code:
            return False
        return all(_UNCHANGED not in pair and _distance(*pair) <= TOLERANCE for pair in known)


@dataclass(frozen=True)
class UserFunction:
    name: str
    code: str  # its `code_digest`

    def sketches(self, probe: Array, runs: int) -> tuple[str, ...]:
        raise NotImplementedError

    def fingerprint(self, depth: int = 3, dtype: str = "uint8", runs: int = 3) -> Fingerprint:
        sketches = self.sketches(_probe(depth, dtype), runs)
        return Fingerprint(self.name, self.code, depth, dtype, sketches)

    def acts_like(self, recorded: Fingerprint | None) -> bool:
        if recorded is None:
            return False
        if set(recorded.sketches) <= {UNKNOWN}:
            return recorded.acts_like(Fingerprint(self.name, self.code))
        return any(
            recorded.acts_like(self.fingerprint(recorded.depth, recorded.dtype, runs))
            for runs in (1, _RUNS_BEFORE_REFUSING)
        )


def check_given_again(steps: Steps, role: Role, given: UserFunction | None, how: str) -> None:
    if not (recorded := Fingerprint.recorded(steps, role)):
        return
    if given is None:
        noun = "decoder" if role == "decode" else role
        raise UsageError(f"the store was made with the {noun} {recorded.name}; give {how}")
    if not given.acts_like(recorded):
        raise UsageError(
            f"{given.name} is not the code that the store was made with ({recorded.name}, as it "
            "was then)",
            advice="Restore that code and its settings, or pack the store again with this.",
        )


def with_record_of(others: Steps, steps: Steps, role: Role) -> Steps:
    """`steps`, with their function recorded as in `others`, so that the two can be equal."""
    other = next(step for step in others if getattr(step, role))
    fields = {name: getattr(other, name) for name in (role, f"{role}_hash")}
    return tuple(replace(step, **fields) if getattr(step, role) else step for step in steps)


def level_of(values: Array) -> float:
    """A 255th of the largest value, and for whole numbers at least 1."""
    peak = float(np.abs(np.nan_to_num(values.astype(np.float32))).max(initial=0))
    return max(peak / 255, 1e-12 if values.dtype.kind == "f" else 1)


def sketch_of(run: Callable[[], Any], runs: int, unchanged: Array | None = None) -> str:
    """`unchanged` is what `run` would return if the function did nothing."""
    sketches: list[str] = []
    for _ in range(runs):
        try:
            with _seeded(), np.errstate(all="ignore"):
                result = np.asarray(run())
                sketches.append(_sketch(result.tobytes(), result.dtype))
        except (Exception, SystemExit):
            return UNKNOWN
        if _distance(sketches[0], sketches[-1]) > TOLERANCE:
            return UNKNOWN
    is_unchanged = unchanged is not None and np.array_equal(result, unchanged)
    return _UNCHANGED if is_unchanged else sketches[0]


@contextmanager
def _seeded() -> Iterator[None]:
    """The global generators repeat themselves, and afterwards go on as if nothing had drawn."""
    with _SEEDING:
        states = random.getstate(), np.random.get_state(legacy=False)
        random.seed(0)
        np.random.seed(0)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


def _noise(count: int) -> Array:
    """Random bytes. NumPy promises this stream, unlike those of its distributions."""
    words = np.random.PCG64(0).random_raw(count // 8 + 1)
    return np.asarray(words, "<u8").view(np.uint8)[:count]


@cache
def _probe(depth: int, dtype: str) -> Array:
    """Flat patches of colour on the left, which fade into noise on the right."""
    side = PROBE_SIDE
    noise = _noise(side * side * depth).reshape(side, side, depth).astype(np.int64)[::-1]
    patches = noise[:8, :8].repeat(side // 8, axis=0).repeat(side // 8, axis=1)
    share = np.arange(side)[:, None]
    values = (patches * (side - share) + noise * share) // side
    scale = {"uint8": 1, "uint16": 257}.get(dtype, 1 / 255)
    return np.asarray(values * scale).astype(dtype)


@lru_cache(4)  # `prepare` runs the function on the probe for every image.
def _sketch(data: bytes, dtype: np.dtype[Any]) -> str:
    values = np.frombuffer(data, dtype)
    numbers = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    sums = np.bincount(_noise(len(numbers)) % (2 * _SUMS), numbers, 2 * _SUMS)
    signed = (sums[:_SUMS] - sums[_SUMS:]) / np.sqrt(len(numbers))
    return np.array([level_of(values), *signed], "<f4").tobytes().hex()


def _distance(first: str, second: str) -> float:
    one, other = (np.frombuffer(bytes.fromhex(text), "<f4") for text in (first, second))
    return float(np.linalg.norm(one[1:] - other[1:])) / max(float(min(one[0], other[0])), 1e-12)
