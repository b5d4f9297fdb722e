"""A job's `Work` on its way to a cluster's workers, with the user's own code inside it.

Left to itself, Dask sends only a function's name. A worker may have no module of that name, or
may have imported it before the user last edited it, and would then make other pixels.
"""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

from pipeprep.imaging.functions.transform import Transform
from pipeprep.imaging.functions.user_decoder import pickled_with_module
from pipeprep.model.errors import UsageError
from pipeprep.model.wording import printable
from pipeprep.packing.render.worker import Results, Task, Work, run_batch


@dataclass(frozen=True)
class SentWork:
    without_transform: Work
    transform_name: str = ""
    pickled_transform: bytes = b""

    @classmethod
    def of(cls, work: Work) -> Self:
        if work.decoder and not work.decoder.pickled:  # Trying again tells the user why it is not.
            _pickled(work.decoder, work.decoder.name)
        if work.transform is None:
            return cls(work)
        name = work.transform.name
        return cls(replace(work, transform=None), name, _pickled(work.transform, name))

    def received(self) -> Work:
        """Run on a worker."""
        if not self.pickled_transform:
            return self.without_transform
        transform = _loaded(self.pickled_transform, self.transform_name)
        return replace(self.without_transform, transform=transform)


def run_sent_batch(sent: SentWork, tasks: Sequence[Task]) -> Results:
    return run_batch(sent.received(), tasks)


def _pickled(code: object, name: str) -> bytes:
    try:
        return pickled_with_module(code, name.partition(":")[0])
    except Exception as error:
        raise UsageError(
            printable(f"{name} cannot be sent to the cluster's workers: {error}"),
            advice="Move that object to a module that is installed on the workers, and import "
            "that module.",
        ) from None


@lru_cache(maxsize=1)  # Loading it once keeps what it remembers between tasks, such as a model.
def _loaded(pickled: bytes, name: str) -> Transform:
    try:
        transform: Transform = pickle.loads(pickled)
    except Exception as error:
        raise UsageError(
            printable(f"a worker cannot load {name}: {type(error).__name__}: {error}"),
            advice="Install the modules that it imports on every worker.",
        ) from None
    return transform
