"""Augmented images a second from one reader: python augment.py READER WORK PATH SIZE THREADS

Shuffled uint8 batches of 64. WORK is `crop` (and flip), `plain` for that without OpenCV, `recipe`,
or `each` for the recipe through albumentations.
Prints the rate of the best epoch after the first.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

reader, work, path = sys.argv[1], sys.argv[2], Path(sys.argv[3])
size, threads = int(sys.argv[4]), int(sys.argv[5])
BATCH, SCALE = 64, (0.35, 1.0)
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"


def albumentations_recipe():
    import albumentations as A
    import cv2

    cv2.setNumThreads(0)  # as its manual advises
    hole = (size // 8, size // 8)
    return A.Compose(
        [
            A.RandomResizedCrop((size, size), scale=SCALE),
            A.HorizontalFlip(),
            A.VerticalFlip(),
            A.Affine(
                scale=(0.9, 1.1),
                translate_percent=(-0.06, 0.06),
                rotate=(-45, 45),
                keep_ratio=True,
                border_mode=cv2.BORDER_REFLECT,
                p=1,
            ),
            A.ColorJitter(0.2, 0.2, 0.2, 0.05, p=1),
            A.CoarseDropout((4, 4), hole, hole, p=1),
        ]
    )


def ours():
    from pipeprep.reader.augment import Augment

    if work == "plain":
        sys.modules["cv2"] = None
    if reader == "Loader":
        from pipeprep.reader.torch import Loader as Adapter
    else:
        from pipeprep.reader.keras import Batches as Adapter
    if work == "each":
        return Adapter(path, BATCH, shuffle=True, each=albumentations_recipe())
    recipe = {"vflip": True, "rotate": 45, "shift": 0.06, "zoom": 0.1, "cutout": (4, 0.125)}
    recipe |= {"brightness": 0.2, "contrast": 0.2, "saturation": 0.2, "hue": 0.05}
    augment = Augment(hflip=True, crop=True, **recipe if work == "recipe" else {})
    return Adapter(path, BATCH, shuffle=True, size=size, augment=augment)


def dataloader():
    """`path` is an NPY store, read whole into RAM."""
    from torch.utils.data import DataLoader, Dataset

    images, recipe = np.load(path), albumentations_recipe()

    class Samples(Dataset):
        def __len__(self):
            return len(images)

        def __getitem__(self, index):
            return recipe(image=images[index])["image"], 0

    return DataLoader(
        Samples(),
        BATCH,
        shuffle=True,
        num_workers=threads,
        persistent_workers=True,
        multiprocessing_context="fork",
    )


def ffcv(mode):
    """`path` is an NPY store of the same pixels, which FFCV's own writer converts."""
    from ffcv.fields import IntField, RGBImageField
    from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.transforms import RandomHorizontalFlip, ToTensor, ToTorchImage
    from ffcv.writer import DatasetWriter

    beton = path.with_suffix(f".{mode}.beton")
    if not beton.exists():
        fields = {"image": RGBImageField(mode, jpeg_quality=95), "label": IntField()}
        samples = [(np.asarray(image), 0) for image in np.load(path, mmap_mode="r")]
        DatasetWriter(str(beton), fields, num_workers=threads).from_indexed_dataset(samples)
    crop = RandomResizedCropRGBImageDecoder((size, size), scale=SCALE)
    pipelines = {
        "image": [crop, RandomHorizontalFlip(), ToTensor(), ToTorchImage()],
        "label": [IntDecoder(), ToTensor()],
    }
    return Loader(
        str(beton), BATCH, threads, order=OrderOption.RANDOM, drop_last=False, pipelines=pipelines
    )


batches = {
    "Loader": ours,
    "Batches": ours,
    "DataLoader": dataloader,
    "ffcv-raw": lambda: ffcv("raw"),
    "ffcv-jpeg": lambda: ffcv("jpg"),
}[reader]()
rates, timed = [], 0
while len(rates) < 3 or timed < 2:
    started = time.perf_counter()
    count = sum(len(images) for images, _ in batches)
    took = time.perf_counter() - started
    timed += took if rates else 0
    rates.append(count / took)
print(max(rates[1:]))
