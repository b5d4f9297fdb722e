"""On a slow disk, jobs and readers give what they give on a fast one, and ask for much at once."""

import errno
import mmap
import os
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pipeprep
from pipeprep.reader.pixels.fetching import Fetcher
from pipeprep.system import memory
from tests.drawing import noise, put
from tests.helpers import bytes_of, packed
from tests.slow_disk import SlowDisk

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc")
ROWS, MANY = 96, 4  # Several at once show that threads read ahead, however busy the machine is.


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """Images of 20 KB in 24 class folders, their masks, and stores of them."""
    folder = tmp_path_factory.mktemp("drawn")
    for row in range(ROWS):
        put(folder / f"in/kind{row % 24}/{row}.png", noise(80, 80, row))
        put(folder / f"masks/kind{row % 24}/{row}.png", Image.new("L", (80, 80), row % 3))
    shutil.make_archive(folder / "in", "zip", folder / "in")
    for name, encoding in [("raw.h5", "raw"), ("png.tfrec", "png")]:
        options = {"masks": folder / "masks", "encoding": encoding, "size": 160, "quiet": True}
        pipeprep.pack(folder / "in", folder / name, **options)
    pipeprep.resize(folder / "in", folder / "small", size=16, quiet=True)
    return folder


@pytest.fixture
def disk(drawn, monkeypatch):
    shutil.copytree(drawn, "slow")
    slow = SlowDisk("slow", monkeypatch)
    slow.seconds = 0.02
    yield slow
    slow.stuck.clear()


@pytest.fixture
def memory_of(monkeypatch):
    def limit(size):
        monkeypatch.setattr(memory, "container_limits", lambda _: [size])
        memory.physical_memory.cache_clear()

    yield limit
    memory.physical_memory.cache_clear()


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name == "pipeprep"]


@pytest.mark.parametrize(("source", "request_kind"), [("in", "open"), ("in.zip", "read")])
def test_packing_from_it(drawn, disk, path, source, request_kind):
    options = {"size": 16, "jobs": 1, "folds": 2}
    pipeprep.pack(f"slow/{source}", f"a/{path}", **options)
    pipeprep.pack(drawn / source, f"b/{path}", **options)
    assert bytes_of("a") == bytes_of("b") and disk.most_at_once[request_kind] >= MANY


def test_class_folders_are_listed_at_once_and_masks_are_read_ahead(drawn, disk):
    store = packed(drawn / "in", masks="slow/masks", size=16, jobs=1)
    assert store.masks[:][:, 0, 0].tolist() == [int(name.split("/")[1]) % 3 for name in store.ids]
    assert disk.most_at_once["list"] >= MANY and disk.most_at_once["open"] >= MANY


def test_a_source_that_cannot_be_read_is_named(disk):
    disk.failing = "50.png"
    with pytest.raises(pipeprep.DataError, match=r"kind2/50\.png  cannot be read: Input/output"):
        pipeprep.pack("slow/in", "s.h5", size=16)
    disk.failing = None
    assert pipeprep.pack("slow/in", "s.h5", size=16).outputs[0].decoded == 1


def test_packing_onto_it_and_updating_there(drawn, disk, path):
    shutil.copytree(drawn / "in", "in")
    for step in range(2):
        put(f"in/kind0/new{step}.png", noise(80, 80, 200 + step))
        for folder in ("slow/out", "fast"):
            pipeprep.pack("in", Path(folder, path), size=96, folds=3)
        assert bytes_of("slow/out") == bytes_of("fast")


def test_resizing_onto_it(drawn, disk):
    pipeprep.resize(drawn / "in", "slow/out", size=16)
    assert bytes_of("slow/out") == bytes_of(drawn / "small") and disk.most_at_once["open"] >= MANY


@pytest.mark.parametrize(
    ("name", "request_kind"), [("raw.h5", "read"), ("png.tfrec", "read"), ("small", "open")]
)
def test_verify(disk, name, request_kind):
    assert pipeprep.verify(f"slow/{name}").ok and disk.most_at_once[request_kind] >= MANY


def adapters():
    from torch.utils.data import DataLoader

    from pipeprep.reader.keras import Batches, tf_dataset
    from pipeprep.reader.torch import Dataset, Loader

    order = {"shuffle": True, "seed": 3}
    return {
        "Loader": lambda view: Loader(view, 16, **order),
        "blocks": lambda view: Loader(view, 16, "blocks", 3, threads=0),
        "cache": lambda view: Loader(view, 16, cache="ram", augment=True, **order),
        "rank": lambda view: Loader(view, 16, rank=1, world_size=2, **order),
        "repeats": lambda view: Loader(view, 16, epoch_size=150, **order),
        "joined": lambda view: Loader(
            pipeprep.concat([view.subset(slice(9)).load(), view.subset(slice(9, None))]),
            16,
            **order,
        ),
        "Batches": lambda view: Batches(view, 16, **order),
        "Batches, by index": lambda view: map(Batches(view, 32).__getitem__, [2, 0]),
        "tf_dataset": lambda view: tf_dataset(view, 16, **order),
        "Dataset": lambda view: DataLoader(Dataset(view), 32),
        "load": lambda view: [[view.load()[:]]],
        "stats": lambda view: [view.stats()],
        "iteration": lambda view: [list(view)],
    }


@pytest.mark.parametrize("how", ["mapped", "larger than memory", "unmapped"])
@pytest.mark.parametrize("name", ["raw.h5", "png.tfrec"])
def test_every_reader(drawn, disk, name, how, memory_of, monkeypatch):
    disk.seconds = 0.01
    expected = {
        reader: [
            [np.asarray(one).copy() for one in batch] for batch in read(pipeprep.open(drawn / name))
        ]
        for reader, read in adapters().items()
    }
    if how == "larger than memory":
        memory_of(pipeprep.open(drawn / name).stored.size * 3 // 2)
    elif how == "unmapped":
        monkeypatch.setattr(mmap, "mmap", lambda *_, **__: os.close(-1))
    for reader, read in adapters().items():
        disk.forget()
        with pipeprep.open(f"slow/{name}") as store:
            for batch, wanted in zip(read(store), expected[reader], strict=True):
                assert all(map(np.array_equal, batch, wanted)), reader
        assert disk.most_at_once["read"] >= MANY, reader


def test_rows_are_asked_for_before_their_batch_and_others_are_not(disk):
    from pipeprep.reader.torch import Loader

    store, keys = pipeprep.open("slow/raw.h5"), ["image", "row"]
    taken = []
    for batch in Loader(store, 4, True, 0, rank=0, world_size=3, keys=keys, threads=0):
        taken += batch["row"].tolist()
        assert disk.has_read(store, taken)
    assert len(taken) == ROWS // 3 and disk.bytes_read < 1.15 * len(taken) * store[0].nbytes


def test_every_slice_of_a_stack_is_asked_for_before_its_batch(disk):
    from pipeprep.reader.torch import Loader

    store = pipeprep.open("slow/raw.h5").with_targets(None)
    stacks = store.with_columns(study=np.arange(ROWS) % 12).stack("study", 3)
    for batch in Loader(stacks, 2, True, 0, keys=["image", "row"], threads=0):
        assert disk.has_read(stacks, stacks.rows[batch["row"].tolist()].ravel())
    assert disk.most_at_once["read"] > 1


def test_reading_ahead_is_bounded_in_bytes(disk, memory_of):
    from pipeprep.reader.torch import Loader

    memory_of(8_000_000)
    store = pipeprep.open("slow/raw.h5")
    batches = iter(Loader(store, 1, True, keys=["image"], threads=0))
    next(batches)
    time.sleep(0.2)
    assert 3 * store[0].nbytes < disk.bytes_read < 1_000_000


def test_a_store_in_memory_starts_no_threads(drawn, monkeypatch):
    store = pipeprep.open(drawn / "raw.h5")
    expected = store[:]
    monkeypatch.setattr(threading.Thread, "start", None)
    assert np.array_equal(list(pipeprep.open(drawn / "raw.h5")), expected)


@pytest.mark.parametrize("reader", ["Loader", "Dataset", "stats"])
def test_a_store_that_cannot_be_read_is_named(disk, reader):
    store = pipeprep.open("slow/png.tfrec")
    disk.failing = store.stored.parts[0].name
    with pytest.raises(pipeprep.StoreError, match=f"cannot read .*{disk.failing}: Input/output"):
        list(adapters()[reader](store))
    assert disk.failing in str(pipeprep.verify("slow/png.tfrec"))


@pytest.mark.parametrize("job", ["pack", "verify", "Loader", "stats"])
def test_ctrl_c_does_not_wait_for_stuck_reads(disk, job, request):
    # A shell starts a background job with the signal ignored, and the test would then never end.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    jobs = {
        "pack": lambda _: pipeprep.pack("slow/in.zip", "s.h5", size=16),
        "verify": lambda _: pipeprep.verify("slow/raw.h5"),
    }
    run, store = (adapters() | jobs)[job], pipeprep.open("slow/raw.h5")
    before = our_threads()

    def interrupt():
        while disk.most_at_once["read"] < MANY:
            time.sleep(0.01)
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGINT)

    disk.stuck.set()
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        list(run(store))
    left = set(our_threads()) - set(before)
    assert left, "the reads were to be still pending"
    disk.stuck.clear()
    for thread in left:
        thread.join(10)
        assert not thread.is_alive()


@pytest.mark.parametrize("rows", [40, slice(30, 60)])
@pytest.mark.parametrize("name", ["raw.h5", "png.tfrec"])
def test_the_map_of_a_disk_that_is_gone_is_not_read(disk, name, rows):
    """On a real disk, that would kill the process."""
    store = pipeprep.open(f"slow/{name}")
    store.subset([0, 1])[:]
    disk.is_gone = True
    with pytest.raises(pipeprep.StoreError, match=f"cannot read .*{name}.*not connected"):
        store[rows]


def test_a_short_read_is_not_taken_for_a_short_file(drawn, monkeypatch):
    expected, pread = pipeprep.open(drawn / "raw.h5")[:], os.pread
    monkeypatch.setattr(os, "pread", lambda file, length, at: pread(file, min(length, 30_000), at))
    monkeypatch.setattr(mmap, "mmap", lambda *_, **__: os.close(-1))
    assert pipeprep.verify(drawn / "raw.h5").ok
    assert np.array_equal(pipeprep.open(drawn / "raw.h5")[:], expected)


def test_a_look_at_two_rows_does_not_stop_the_rest_being_read_ahead(disk):
    disk.seconds = 0.01
    store = pipeprep.open("slow/raw.h5")
    store[[0, 1]]
    store.stats()
    assert disk.has_read(store, store.rows)


def test_the_threads_that_the_system_allows_will_do(disk, monkeypatch):
    start, before = threading.Thread.start, set(our_threads())

    def start_a_few(thread):
        if len(set(our_threads()) - before) >= MANY:
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_a_few)
    assert pipeprep.verify("slow/raw.h5").ok


def test_threads_leave_most_of_a_limit_on_virtual_memory(disk, monkeypatch):
    import resource

    limits = {resource.RLIMIT_AS: (1 << 30, -1)}
    monkeypatch.setattr(resource, "getrlimit", lambda kind: limits.get(kind, (-1, -1)))
    assert pipeprep.verify("slow/small").ok and disk.most_at_once["open"] <= 3


def test_timing_the_disk_counts_all_that_it_has_asked_for(disk):
    store = pipeprep.open("slow/raw.h5")
    arriving = Fetcher([store.pixels]).bytes_arriving(store.rows)
    counted = next(arriving)
    time.sleep(0.1)
    assert disk.bytes_read == pytest.approx(counted, rel=0.05)


def test_no_work_folder_is_left_where_a_deleted_file_stays_until_it_is_closed(drawn, monkeypatch):
    rmdir = os.rmdir

    def as_on_nfs(folder, **keywords):
        open_files = map(os.path.realpath, Path("/proc/self/fd").iterdir())
        if os.path.realpath(folder) in map(os.path.dirname, open_files):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY))
        rmdir(folder, **keywords)

    monkeypatch.setattr(os, "rmdir", as_on_nfs)
    pipeprep.pack(drawn / "in/kind0", "out/s.h5", size=16)
    assert os.listdir("out") == ["s.h5"]


def test_images_on_a_disk_that_is_gone_are_not_skipped_as_bad(disk, monkeypatch):
    slow_open = os.open

    def open_until_gone(path, *arguments, **keywords):
        if str(path).endswith("/50.png"):
            raise OSError(errno.ENOTCONN, os.strerror(errno.ENOTCONN))
        return slow_open(path, *arguments, **keywords)

    monkeypatch.setattr(os, "open", open_until_gone)
    with pytest.raises(pipeprep.DataError, match=r"cannot read slow/in/kind2/50\.png: .*connected"):
        pipeprep.pack("slow/in", "s.h5", size=16, skip_bad=True)
    assert not Path("s.h5").exists()
