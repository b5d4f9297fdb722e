"""The function of --decode: finding it, and sending it to the processes that run it."""

import pickle
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import getcwd, urandom
from typing import Any

from pipeprep.imaging.functions.fingerprint import PROBE_SIDE, UNKNOWN, UserFunction, sketch_of
from pipeprep.imaging.functions.isolation import Isolated
from pipeprep.imaging.functions.transform import load_function
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, UsageError

Function = Callable[[bytes], Any]
_unpickled: dict[str, Function] = {}


@dataclass(frozen=True)
class UserDecoder(UserFunction):
    """It has either the `function`, to be run in this process, or its `pickled` form."""

    function: Function | None
    pickled: bytes = b""
    folder: str = ""  # where the modules that it imports may be
    run: str = ""  # differs for each job, so that no process with older modules is used again

    def for_processes(self) -> "UserDecoder":
        """Itself, if the function holds something that cannot be sent, such as a lock."""
        try:
            pickled = pickled_with_module(self.function, self.name.partition(":")[0])
        except Exception:
            return self
        return replace(self, function=None, pickled=pickled, folder=getcwd(), run=urandom(8).hex())

    def loaded(self) -> Function:
        if self.function is not None:
            return self.function
        if self.run not in _unpickled:
            sys.path.insert(0, self.folder)
            try:
                _unpickled[self.run] = pickle.loads(self.pickled)
            except Exception as error:
                raise UsageError(
                    f"a worker cannot load {self.name}: {type(error).__name__}: {error}"
                ) from None
        return _unpickled[self.run]

    def sketches(self, probe: Array, runs: int) -> tuple[str, ...]:
        """The probe is a PPM file, which Pillow and OpenCV read, and whose bytes never vary."""
        files = [b"P6\n%d %d\n255\n" % (PROBE_SIDE, PROBE_SIDE) + probe.tobytes()]
        if not self.pickled:
            return (_ProbeFile(files, self).sketch(runs),)
        try:
            return (Isolated(_ProbeFile, files, self, user_code=self.run).sketch(runs),)
        except (BadImage, MemoryError):
            return (UNKNOWN,)


@dataclass(frozen=True)
class _ProbeFile:
    files: Sequence[bytes]
    decoder: UserDecoder

    def sketch(self, runs: int) -> str:
        return sketch_of(lambda: self.decoder.loaded()(self.files[0]), runs)


def load_decoder(given: str | Function | None) -> UserDecoder | None:
    return None if given is None else UserDecoder(*load_function(given, "--decode"))


def pickled_with_module(function: object, module_name: str) -> bytes:
    """The user's own module goes by value. Imported anew, it might not be what was probed."""
    import cloudpickle

    module = sys.modules.get(module_name)
    if "-packages" in (getattr(module, "__file__", None) or "-packages"):
        return bytes(cloudpickle.dumps(function))
    cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(function))
    finally:
        cloudpickle.unregister_pickle_by_value(module)
