"""The public functions. Each command of the shell is one of them, with `_` for `-` in its options.

The options and their help are declared in `config`; `help(pipeprep.pack)` shows them.
Each function imports its work when it is called, so that `pipeprep --help` does not wait for NumPy.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from pipeprep.config.for_python import for_python
from pipeprep.config.keywords import documented, keywords_of
from pipeprep.config.option import DataFrame, Images, Location, Tables
from pipeprep.config.resolve import resolve
from pipeprep.config.settings import (
    BenchSettings,
    InfoSettings,
    PackSettings,
    ResizeSettings,
    VerifySettings,
)

if TYPE_CHECKING:
    from pipeprep.inspect.bench import BenchReport
    from pipeprep.inspect.overview import Overview
    from pipeprep.inspect.verify import VerifyReport
    from pipeprep.packing.summary import BuildReport
    from pipeprep.reader.views.store import Store


@for_python
def open(path: Location) -> "Store":
    """Open a store of any format. No image is read until you ask for it.

        train, val = pipeprep.open("train.h5").split(fold=0)

    Raises StoreError if the store is missing or incomplete. Its files stay open until
    `store.close()`, or the end of a `with` block.

    Arguments:
        path: A path or a URL. A store at a URL is downloaded once, into the cache.
    """
    from pipeprep.reader.views.store import open

    return open(path, _notebook_html)


@for_python
def concat(stores: Iterable["Store"]) -> "Store":
    """A view of the rows of several stores or views, of any formats, one after another.

        train = pipeprep.concat([train, pipeprep.open("last_year.h5")])

    Classes and columns are matched by name, and the first store's classes keep their numbers.
    Raises UsageError if the images or the targets cannot be joined.

    Arguments:
        stores: A list of one or more open stores or views.
    """
    from pipeprep.reader.views.store import concat

    return concat(stores)


@for_python
def prepare(
    images: Iterable[Any],
    like: "Location | Store",
    size: int | tuple[int, int] | None = None,
    normalize: str | tuple[Any, Any] | None = None,
    transform: Any = None,
    decode: Any = None,
) -> Any:
    """The (B, H, W, C) array that `Batches` would give for new images, packed like a store.

        batch = pipeprep.prepare([upload], like="train.json", size=224, normalize="imagenet")

    Raises BadImage, which names the first image that cannot be used.

    Arguments:
        images: Paths, files' bytes, (H, W, C) arrays or PIL images. For a store of `channels`, each
            is a list with one for each channel. For a store of tiles, each gives all its tiles.
        like: The file that `pipeprep info --json` prints, or a store or its path.
        size: A number or (height, width), to which the centre of each is resized.
        normalize: "unit" for floats on 0-1, "imagenet", or (mean, std) on 0-1.
        transform: The transform that the store was packed with, if any.
        decode: The decoder that it was packed with, if any.
    """
    from pipeprep.reader.batches.serving import prepare

    return prepare(images, like, size, normalize, transform, decode)


def _notebook_html(store: "Store") -> str:
    from pipeprep.inspect.overview import as_html

    return as_html(store)


@for_python
@keywords_of(PackSettings)
def pack(settings: PackSettings) -> "BuildReport":
    """Write images and their labels into a store, or bring an existing store up to date.

        pipeprep.pack("jpeg/train", "train.h5", size=256, labels="train.csv", folds=5)

    The source may also be another store or some of its rows, a list of paths, or a DataFrame,
    whose column `id` holds the paths and whose other columns are the table.

    It may be the images themselves too, in a mapping or a sequence. An item is a file's bytes, an
    (H, W[, C]) array, a PIL image, an (image, label) pair, or a dict of columns.

    Listed paths start from the working folder, and become the ids, as written and in that order.
    One that leads to no file is a bad image.

    The keywords are the command's options, with `_` for `-`, and None for the default. To repeat
    one, give a list. A tuple as `size` is (height, width). `transform` and `decode` take the
    function itself too, `labels` a DataFrame or Series, and an open store can stand for its path.

    Raises UsageError, DataError (whose `faults` name every bad image) or StoreError. Finished work
    is kept, and the same call resumes it.
    """
    from pipeprep.packing.pack import pack

    return pack(settings)


@for_python
@keywords_of(ResizeSettings)
def resize(settings: ResizeSettings) -> "BuildReport":
    """Write a smaller copy of each image into a folder, with the same names and sub-folders.

        pipeprep.resize("jpeg/train", "train_256", size=256)

    It needs `size` or `like`, and takes `pack`'s options but for shards, targets and folds. It
    raises and resumes as `pack` does.
    """
    from pipeprep.packing.resize import resize

    return resize(settings)


@for_python
@documented(VerifySettings)
def verify(
    *store: Location | Sequence[Location],
    source: Images | None = None,
    masks: Location | None = None,
    boxes: Location | DataFrame | None = None,
    labels: Tables | None = None,
    strict: bool | None = None,
    text_encoding: str | None = None,
    jobs: int | None = None,
    config: Location | None = None,
    quiet: bool | None = None,
) -> "VerifyReport":
    """Check every byte of each store or resized folder, and compare it with its inputs if asked.

        assert pipeprep.verify("train.h5", source="jpeg/train", labels="train.csv").ok

    Damage is reported, not raised: see `report.ok` and `report.stores`. `source` and `labels` may
    have any form that `pack` takes.
    """
    # No dataclass takes any number of arguments, so this signature is written out.
    given = dict(locals())
    from pipeprep.inspect.verify import verify

    paths = [
        path for item in store for path in (item if isinstance(item, list | tuple) else [item])
    ]
    return verify(resolve(VerifySettings, given | {"store": paths or None}))


@for_python
@keywords_of(InfoSettings)
def info(settings: InfoSettings) -> "Overview":
    """Describe a store. This reads every image, for the mean and std.

        print(pipeprep.info("train.h5", preview="sheet.png"))

    Raises StoreError if the store is missing or damaged.
    """
    from pipeprep.inspect.info import info

    return info(settings)


@for_python
@keywords_of(BenchSettings)
def bench(settings: BenchSettings) -> "BenchReport":
    """Time shuffled reading of a store, or of a folder as an ImageFolder loader would read it.

        print(pipeprep.bench("train.h5"))

    On Linux this drops the files from the page cache, so the next read of them is slower.
    """
    from pipeprep.inspect.bench import bench

    return bench(settings)


@for_python
def to_rle(mask: Any, order: str, relative: bool = False) -> str:
    """Write a mask as `start length` pairs, with pixels counted from 1, for a submission.

        pipeprep.to_rle(test.restore(i, probabilities > 0.5), order="columns")

    Arguments:
        mask: An (H, W) array of True and False. Class numbers and probabilities raise UsageError.
        order: "columns" counts pixels down the columns, and "rows" along the rows.
        relative: Count each start from the end of the run before, and the first from 0.
    """
    from pipeprep.fields.mask.run_lengths import to_rle

    return to_rle(mask, order, relative)
