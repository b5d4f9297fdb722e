"""The function of --decode: finding it, and sending it to the processes that run it."""

import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from os import getcwd, urandom
from typing import Any

from pipeprep.imaging.functions.transform import check_same_code, load_function
from pipeprep.model.errors import UsageError
from pipeprep.model.recipe import Steps

Function = Callable[[bytes], Any]
_unpickled: dict[str, Function] = {}


@dataclass(frozen=True)
class UserDecoder:
    """It has either the `function`, to be run in this process, or its `pickled` form."""

    name: str
    hash: str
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


def load_decoder(given: str | Function | None) -> UserDecoder | None:
    return None if given is None else UserDecoder(*load_function(given, "--decode"))


def check_decoder_given(steps: Steps, decoder: UserDecoder | None, how: str) -> None:
    given = (decoder.name, decoder.hash) if decoder else None
    check_same_code("decoder", steps[0].decode, steps[0].decode_hash, given, how)


def pickled_with_module(function: object, module_name: str) -> bytes:
    """The user's own module goes by value. Imported anew, it might not be what was hashed."""
    import cloudpickle

    module = sys.modules.get(module_name)
    if "-packages" in (getattr(module, "__file__", None) or "-packages"):
        return bytes(cloudpickle.dumps(function))
    cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(function))
    finally:
        cloudpickle.unregister_pickle_by_value(module)
