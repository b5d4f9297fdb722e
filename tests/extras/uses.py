"""A short use of each extra, which needs nothing else: `python -m tests.extras.uses EXTRA`.

.ci/environments runs them. Each works in the current folder, on files that `draw` has put there.
"""

import json
import os
import runpy
import sys
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import pipeprep
from tests.drawing import noise, number_in, photo, put
from tests.extras.buckets import served
from tests.helpers import packed, psnr
from tests.servers import free_ports

NUMBERS = [*range(6)]
DEEP = np.random.default_rng(0).integers(0, 4096, (16, 16, 5), np.uint16)


def draw(extra):
    """The files of some extras can only be written with their libraries."""
    for number in NUMBERS:
        put(f"in/im{number}.png", number)
    put("t.csv", "id,label\n" + "".join(f"im{number},{number % 2}\n" for number in NUMBERS))
    if extra == "imagecodecs":
        import imagecodecs

        put("deep/a.png", bytes(imagecodecs.png_encode(DEEP[..., :3].copy())))
    elif extra == "dicom":
        from pydicom import uid

        from tests.imaging.scans import dicom

        kinds = [uid.RLELossless, uid.JPEGLosslessSV1, uid.JPEG2000Lossless, uid.JPEGLSLossless]
        for number, syntax in enumerate([uid.ExplicitVRLittleEndian, *kinds]):
            put(f"scans/{number}.dcm", dicom(DEEP[..., 0].copy(), syntax))
    elif extra == "heif":
        import pillow_heif

        pillow_heif.from_pillow(photo(64, 48)).save(put("phone/a.heic", b""), quality=95)
    elif extra == "tiff":
        import tifffile

        layout = {"photometric": "minisblack", "planarconfig": "contig", "compression": "lzw"}
        tifffile.imwrite(put("bands/a.tif", b""), DEEP, **layout)
    elif extra == "tables":
        import openpyxl
        import pyarrow.csv
        import pyarrow.parquet

        table, book = pyarrow.csv.read_csv("t.csv"), openpyxl.Workbook()
        pyarrow.parquet.write_table(table, "t.parquet")
        files = [Path(f"in/im{number}.png").read_bytes() for number in NUMBERS]
        pyarrow.parquet.write_table(table.append_column("image", [files]), "images.parquet")
        for row in [table.column_names, *(row.values() for row in table.to_pylist())]:
            book.active.append(list(row))
        book.save("t.xlsx")


def labelled(source="in", path="s.h5", labels="t.csv", **options):
    store = packed(source, path, size=16, labels=labels, overwrite=True, **options)
    check_batches([(store[:], store.targets)])
    return store


def check_batches(batches):
    """Of NHWC images on 0-255, in any order."""
    pairs = [
        (number_in(image), int(target))
        for images, targets in batches
        for image, target in zip(images, targets, strict=True)
    ]
    assert sorted(pairs) == [(number, number % 2) for number in NUMBERS], pairs


def use_augment():
    from pipeprep.reader.augment import Augment
    from pipeprep.reader.torch import Loader

    put("photos/a.png", photo(64, 64))
    store = packed("photos")
    slightly = Augment(rotate=2, brightness=0.02, hue=0.005, blur=0.01)
    ((images, _),) = Loader(store, 1, seed=0, augment=slightly)
    assert 25 < psnr(images.permute(0, 2, 3, 1), store[:]) < 60


def use_torch():
    from pipeprep.reader.torch import Dataset, Loader

    store = labelled()
    own = Loader(store, 4, shuffle=True, augment=True, normalize="unit")
    from torch.utils.data import DataLoader

    for loader in (own, DataLoader(Dataset(store, normalize="unit"), 4, num_workers=1)):
        check_batches((255 * images.permute(0, 2, 3, 1), targets) for images, targets in loader)


def check_fit(batches):
    import keras

    inputs = keras.Input((16, 16, 3), name="photo")
    level = keras.layers.Dense(1, kernel_initializer="zeros")(keras.layers.Flatten()(inputs))
    model = keras.Model({"photo": inputs}, level)
    model.compile(keras.optimizers.SGD(0.0), "mae")
    assert np.allclose(model.fit(batches, epochs=2, shuffle=False, verbose=0).history["loss"], 0.5)


def use_keras():
    os.environ["KERAS_BACKEND"] = "torch"
    from pipeprep.reader.keras import Batches

    store = labelled()
    check_batches(Batches(store, 4, shuffle=True))
    check_fit(Batches(store, 3, True, normalize="unit", keys={"image": "photo", "target": "y"}))
    # The order of the batches rests on when each release of Keras calls a dataset's hooks.
    for row in range(40):
        put(f"numbered/{row:02}/0.png", noise(8, 8, row))
    sys.argv[1:] = [str(packed("numbered", "numbered.h5").path)]
    runpy.run_module("tests.reader.tf.keras_runs")


def use_tensorflow():
    from pipeprep.reader.tf.dataset import tf_dataset, tfrecord_dataset

    store = labelled(path="s.tfrec", shards=2)
    for adapter in (tf_dataset, tfrecord_dataset):
        check_batches(adapter(store, 4, shuffle=True))
        named = adapter(store, 3, normalize="unit", keys=["image", "target"])
        check_fit(named.map(lambda batch: ({"photo": batch["image"]}, batch["target"])))


def use_imagecodecs():
    store = packed("deep", dtype="uint16", encoding="png")
    assert np.array_equal(store[0], DEEP[..., :3])


def use_tables():
    for table in ("t.parquet", "t.xlsx"):
        labelled(labels=table)
    labelled("images.parquet", labels=None)


def use_coco():
    square = {"image_id": 0, "category_id": 7, "segmentation": [[0, 0, 8, 0, 8, 8, 0, 8]]}
    document = {
        "images": [{"id": number, "file_name": f"im{number}.png"} for number in NUMBERS],
        "annotations": [square],
        "categories": [{"id": 7, "name": "cat"}],
    }
    mask = packed("in", masks=put("c.json", json.dumps(document))).masks[0]
    assert (mask[:8, :8] == 7).all() and np.count_nonzero(mask) == 64


def use_pandas():
    frame = labelled().to_pandas()
    assert frame["label"].tolist() == [number % 2 for number in NUMBERS]
    labelled(path="again.h5", labels=frame[["id", "label"]])


def use_dicom():
    store = packed("scans", mode="gray", dtype="uint8", window="2048:4096")
    assert len(store) == 5 and np.abs(store[:] - DEEP[..., :1] * (255 / 4095)).max() <= 1


def use_heif():
    store = packed("phone")
    assert psnr(store[0], photo(64, 48)) > 28
    pipeprep.info("s.h5", preview="sheet.png")
    assert Path("sheet.png").stat().st_size


def use_tiff():
    assert np.array_equal(packed("bands", bands="all", dtype="uint16")[0], DEEP)


def use_yolo():
    put("yolo/im0.txt", "1 0.5 0.5 0.5 0.5")
    put("yolo/data.yaml", "names: [ant, bee]")
    assert packed("in", boxes="yolo", assume_empty=True).boxes.classes == ["ant", "bee"]


def use_dask():
    cluster = nullcontext((f"tcp://127.0.0.1:{free_ports(1)[0]}", lambda count: None))
    if find_spec("distributed"):  # Without it, the error must be pipeprep's.
        from tests.packing.cluster.dask_cluster import dask_cluster

        cluster = dask_cluster()
    with cluster as (address, add_workers):
        add_workers(1)
        labelled(Path("in").absolute(), "s.tfrec", scheduler=address)


def use_fsspec():
    with served() as url:
        labelled(f"{url}/in/", labels=f"{url}/t.csv")


def use_s3():
    with served():
        labelled("s3://data/in")


def use_gcs():
    if find_spec("fsspec"):
        import fsspec

        fsspec.config.conf.update(gs={"token": "anon"}, gcs={"token": "anon"})
    with served():
        labelled("gs://data/in")


USES = {name[4:]: use for name, use in list(globals().items()) if name.startswith("use_")}

if __name__ == "__main__":
    draw(sys.argv[1])
    USES[sys.argv[1]]()
