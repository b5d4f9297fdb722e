"""Augmented images a second from one reader: python augment.py READER WORK PATH SIZE THREADS

Shuffled uint8 batches of 64. WORK is `crop` (and flip), `plain` for that without OpenCV, `recipe`,
or `each` for the recipe through albumentations.
"""

import sys
from pathlib import Path

import numpy as np
from recipes import CROP_AREA, FULL_RECIPE, albumentations_pipeline, data_loader, our_adapter
from timing import time_epochs

reader, work, path = sys.argv[1], sys.argv[2], Path(sys.argv[3])
size, threads = int(sys.argv[4]), int(sys.argv[5])
BATCH = 64


def ours():
    if work == "plain":
        sys.modules["cv2"] = None  # Importing it now fails, as in a plain install.
    from pipeprep.reader.augment import Augment

    adapter = our_adapter(reader)
    if work == "each":
        return adapter(path, BATCH, shuffle=True, each=albumentations_pipeline(size, full=True))
    kinds = FULL_RECIPE if work == "recipe" else {"crop": True, "hflip": True}
    return adapter(path, BATCH, shuffle=True, size=size, augment=Augment(**kinds))


def albumentations():
    """`path` is an NPY store, read whole into RAM."""
    images, pipeline = np.load(path), albumentations_pipeline(size, full=True)

    class Samples:
        def __len__(self):
            return len(images)

        def __getitem__(self, index):
            return pipeline(image=images[index])["image"], 0

    return data_loader(Samples(), BATCH, threads)


def ffcv(encoding):
    from with_ffcv import crop_and_flip, ffcv_loader

    return ffcv_loader(path, encoding, BATCH, threads, crop_and_flip(size, CROP_AREA))


READERS = {
    "Loader": ours,
    "Batches": ours,
    "DataLoader": albumentations,
    "ffcv-raw": lambda: ffcv("raw"),
    "ffcv-jpeg": lambda: ffcv("jpeg"),
}
time_epochs(READERS[reader]())
