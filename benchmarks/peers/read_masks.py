"""Augmented pairs a second from one reader: python read_masks.py READER WORK PATH THREADS

Shuffled batches of 32 normalised images, with their masks in the type that the loss takes. WORK is
`crop` (and flips) or `recipe`. Prints the rate of the best epoch after the first.
"""

import os
import sys
import time
from pathlib import Path

reader, work, path, threads = sys.argv[1], sys.argv[2], Path(sys.argv[3]), int(sys.argv[4])
BATCH, SIZE = 32, 256
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"


def ours():
    from pipeprep.reader.augment import Augment

    if reader == "Loader":
        from pipeprep.reader.torch import Loader as Adapter
    else:
        from pipeprep.reader.keras import Batches as Adapter
    recipe = {"rotate": 45, "shift": 0.06, "zoom": 0.1, "cutout": (4, 0.125)}
    recipe |= {"brightness": 0.2, "contrast": 0.2, "saturation": 0.2, "hue": 0.05}
    augment = Augment(hflip=True, vflip=True, crop=True, **recipe if work == "recipe" else {})
    return Adapter(path, BATCH, shuffle=True, augment=augment, normalize="imagenet")


def dataloader():
    """`path` is a folder of resized JPEGs, each with a PNG mask."""
    import albumentations as A
    import cv2
    from albumentations.pytorch import ToTensorV2
    from torch.utils.data import DataLoader, Dataset

    cv2.setNumThreads(0)  # as its manual advises
    steps = [A.RandomResizedCrop((SIZE, SIZE), (0.35, 1)), A.HorizontalFlip(), A.VerticalFlip()]
    if work == "recipe":
        hole = (SIZE // 8, SIZE // 8)
        steps += [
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
    pipeline = A.Compose([*steps, A.Normalize(), ToTensorV2()])
    stems = sorted(str(file.with_suffix("")) for file in path.glob("*.jpg"))

    class Pairs(Dataset):
        def __len__(self):
            return len(stems)

        def __getitem__(self, index):
            image = cv2.imread(f"{stems[index]}.jpg", cv2.IMREAD_COLOR_RGB)
            mask = cv2.imread(f"{stems[index]}_mask.png", cv2.IMREAD_GRAYSCALE)
            pair = pipeline(image=image, mask=mask)
            return pair["image"], pair["mask"].long()

    return DataLoader(
        Pairs(),
        BATCH,
        shuffle=True,
        num_workers=threads,
        persistent_workers=True,
        multiprocessing_context="fork",
    )


batches = dataloader() if reader == "DataLoader" else ours()
rates, timed = [], 0
while len(rates) < 3 or timed < 2:
    started = time.perf_counter()
    count = sum(len(masks) for _, masks in batches)
    took = time.perf_counter() - started
    timed += took if rates else 0
    rates.append(count / took)
print(max(rates[1:]))
