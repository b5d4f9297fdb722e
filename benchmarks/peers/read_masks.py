"""Augmented pairs a second from one reader: python read_masks.py READER WORK PATH THREADS

Shuffled batches of 32 normalised images, with their masks in the type that the loss takes. WORK is
`crop` (and flips) or `recipe`.
"""

import sys
from pathlib import Path

from recipes import CROP_AND_FLIPS, FULL_RECIPE, albumentations_pipeline, data_loader, our_adapter
from timing import time_epochs

reader, work, path, threads = sys.argv[1], sys.argv[2], Path(sys.argv[3]), int(sys.argv[4])
BATCH, SIZE = 32, 256


def ours():
    from pipeprep.reader.augment import Augment

    kinds = FULL_RECIPE if work == "recipe" else CROP_AND_FLIPS
    adapter = our_adapter(reader)
    return adapter(path, BATCH, shuffle=True, augment=Augment(**kinds), normalize="imagenet")


def albumentations():
    """`path` is a folder of resized JPEGs, each with a PNG mask."""
    import cv2

    pipeline = albumentations_pipeline(SIZE, full=work == "recipe", to_tensors=True)
    stems = sorted(str(file.with_suffix("")) for file in path.glob("*.jpg"))

    class Pairs:
        def __len__(self):
            return len(stems)

        def __getitem__(self, index):
            image = cv2.imread(f"{stems[index]}.jpg", cv2.IMREAD_COLOR_RGB)
            mask = cv2.imread(f"{stems[index]}_mask.png", cv2.IMREAD_GRAYSCALE)
            pair = pipeline(image=image, mask=mask)
            return pair["image"], pair["mask"].long()

    return data_loader(Pairs(), BATCH, threads)


time_epochs(albumentations() if reader == "DataLoader" else ours())
