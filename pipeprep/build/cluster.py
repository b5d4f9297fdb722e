"""The ordered map on a Dask cluster."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from pipeprep.files import urls
from pipeprep.model.errors import DataError, Fault, UsageError, require
from pipeprep.system.parallel import Mapper, map_in_rounds

_CONNECT_S = 10


@contextmanager
def cluster_mapper(address: str, inspect: Callable[[], str | None]) -> Iterator[Mapper]:
    """`inspect` runs on every worker first, and returns what makes it unfit, if anything."""
    distributed = require("distributed", "dask", "--scheduler")
    from joblib import parallel_config

    label = urls.redacted(address)
    try:
        client = distributed.Client(address, timeout=_CONNECT_S)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot reach the Dask scheduler at {label}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECT_S)
        except TimeoutError:
            raise UsageError(f"the Dask cluster at {label} has no workers") from None
        answers = client.run(inspect, on_error="return")
        if unfit := [Fault(worker, str(cause)) for worker, cause in answers.items() if cause]:
            raise DataError(
                f"{len(unfit)} of the {len(answers)} workers at {label} cannot run this job",
                unfit,
                "Each needs the same pipeprep and libraries, and the source at the same path.",
            )
        threads = sum(client.nthreads().values())

        def mapper(
            function: Callable[[Any], Any], items: Iterable[Any]
        ) -> Generator[Any, None, None]:
            try:
                yield from map_in_rounds(function, items, max(2, threads))
            except (distributed.KilledWorker, CancelledError, OSError, RuntimeError) as error:
                raise DataError(
                    f"Dask at {label} failed or lost its workers: {type(error).__name__}",
                    advice="The finished work is kept; run the same command again.",
                ) from None

        with parallel_config(backend="dask", client=client):
            yield mapper
