"""Augmented images a second from one reader: python read_boxes.py READER WORK PATH THREADS

Shuffled batches of 32 normalised images, with their boxes and labels. WORK is `crop` (and flips) or
`recipe`.
"""

import json
import sys
from pathlib import Path

import numpy as np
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
    """`path` is a folder of resized JPEGs, with a COCO file of the same name beside it."""
    import cv2
    import torch

    pipeline = albumentations_pipeline(SIZE, work == "recipe", to_tensors=True, with_boxes=True)
    document = json.loads(path.with_suffix(".json").read_text())
    files = [str(path / image["file_name"]) for image in document["images"]]
    lists = [[] for _ in files]
    for one in document["annotations"]:
        left, top, width, height = one["bbox"]
        lists[one["image_id"]].append([left, top, left + width, top + height, one["category_id"]])
    boxes = [np.float32(own).reshape(-1, 5) for own in lists]

    class Samples:
        def __len__(self):
            return len(files)

        def __getitem__(self, index):
            image = cv2.imread(files[index], cv2.IMREAD_COLOR_RGB)
            made = pipeline(image=image, bboxes=boxes[index])
            return made["image"], np.float32(made["bboxes"]).reshape(-1, 5)

    def collate(samples):
        """Boxes leave the workers as arrays, since each tensor would need its own shared memory."""
        images, own = zip(*samples, strict=True)
        return torch.utils.data.default_collate(images), own

    class Detections:
        loader = data_loader(Samples(), BATCH, threads, collate)

        def __iter__(self):
            for images, own in self.loader:
                tensors = map(torch.from_numpy, own)
                yield images, [{"boxes": t[:, :4], "labels": t[:, 4].long()} for t in tensors]

    return Detections()


time_epochs(albumentations() if reader == "DataLoader" else ours())
