"""The public functions. Each command of the shell is one of them, with `_` for `-` in its options.

The options and their help are declared in `config/settings.py`; `help(pipeprep.pack)` shows them.
Each function imports its work when it is called, so that `pipeprep --help` does not wait for NumPy.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from pipeprep.config.keywords import documented, keywords_of
from pipeprep.config.option import Location
from pipeprep.config.resolve import resolve
from pipeprep.config.settings import (
    BenchSettings,
    Images,
    InfoSettings,
    PackSettings,
    ResizeSettings,
    Tables,
    VerifySettings,
)

if TYPE_CHECKING:
    from pipeprep.build.summary import BuildReport
    from pipeprep.inspect.bench import BenchReport
    from pipeprep.inspect.findings import VerifyReport
    from pipeprep.inspect.overview import Overview
    from pipeprep.reader.store import Store


def open(path: Location) -> "Store":
    """Open a store of any format, from a path or a URL.

        train, val = pipeprep.open("train.h5").split(fold=0)

    Raises StoreError if it is not whole.
    """
    from pipeprep.reader.store import open

    return open(path, _notebook_html)


def concat(stores: Iterable["Store"]) -> "Store":
    """A view of the rows of several stores or views, of any formats, one after another.

        train = pipeprep.concat([train, pipeprep.open("last_year.h5")])

    Classes and columns are matched by name, and the first store's classes keep their numbers.
    Raises UsageError if the images or the targets cannot be joined.
    """
    from pipeprep.reader.store import concat

    return concat(stores)


def _notebook_html(store: "Store") -> str:
    from pipeprep.inspect.overview import as_html

    return as_html(store)


@keywords_of(PackSettings)
def pack(settings: PackSettings) -> "BuildReport":
    """Write images and their labels into a store, or bring an existing store up to date.

        pipeprep.pack("jpeg/train", "train.h5", size=256, labels="train.csv", folds=5)

    The source may also be another store or some of its rows, a list of paths, or a DataFrame,
    whose column `id` holds the paths and whose other columns are the table.

    A list gives an option several values, and a tuple as `size` is (height, width). Raises
    UsageError, DataError (whose `faults` name every bad image) or StoreError. Finished work is
    kept, and the same call resumes it.
    """
    from pipeprep.build.pack import pack

    return pack(settings)


@keywords_of(ResizeSettings)
def resize(settings: ResizeSettings) -> "BuildReport":
    """Write a smaller copy of each image into a folder, with the same tree and stems.

        pipeprep.resize("jpeg/train", "train_256", size=256)

    Raises and resumes as `pack` does.
    """
    from pipeprep.build.resize import resize

    return resize(settings)


@documented(VerifySettings)
def verify(
    *store: Location | Sequence[Location],
    source: Images | None = None,
    masks: Location | None = None,
    labels: Tables | None = None,
    strict: bool | None = None,
    text_encoding: str | None = None,
    jobs: int | None = None,
    config: Location | None = None,
    quiet: bool | None = None,
) -> "VerifyReport":
    """Check every byte of each store or resized folder, and compare it with its inputs if asked.

        assert pipeprep.verify("train.h5", source="jpeg/train", labels="train.csv").ok

    Damage is reported, not raised: see `report.ok` and `report.stores`.
    """
    # No dataclass takes any number of arguments, so this signature is written out.
    given = dict(locals())
    from pipeprep.inspect.verify import verify

    paths = [
        path for item in store for path in (item if isinstance(item, list | tuple) else [item])
    ]
    return verify(resolve(VerifySettings, given | {"store": paths or None}))


@keywords_of(InfoSettings)
def info(settings: InfoSettings) -> "Overview":
    """Describe a store. This reads every image, for the mean and std.

    print(pipeprep.info("train.h5", preview="sheet.png"))
    """
    from pipeprep.inspect.info import info

    return info(settings)


def to_rle(mask: Any, order: str) -> str:
    """One (H, W) mask of yes and no as `start length` pairs, counted from 1, for a submission.

        pipeprep.to_rle(test.restore(i, probabilities > 0.5), order="columns")

    `order` is "columns" to count down the columns, or "rows" to count along the rows.
    """
    from pipeprep.model.run_lengths import to_rle

    return to_rle(mask, order)


@keywords_of(BenchSettings)
def bench(settings: BenchSettings) -> "BenchReport":
    """Time shuffled reading of a store, or of a folder as an ImageFolder loader would read it.

    print(pipeprep.bench("train.h5"))
    """
    from pipeprep.inspect.bench import bench

    return bench(settings)
