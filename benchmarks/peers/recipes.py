"""A competition's augmentation in pipeprep's terms and in albumentations', and who feeds each."""

import os

CROP_AREA = (0.35, 1.0)
CROP_AND_FLIPS = {"crop": True, "hflip": True, "vflip": True}
FULL_RECIPE = CROP_AND_FLIPS | {
    "rotate": 45,
    "shift": 0.06,
    "zoom": 0.1,
    "brightness": 0.2,
    "contrast": 0.2,
    "saturation": 0.2,
    "hue": 0.05,
    "cutout": (4, 0.125),
}
# Or importing albumentations would ask the internet for its latest version.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"


def albumentations_pipeline(size, full, to_tensors=False, with_boxes=False):
    """What FULL_RECIPE does, or else what CROP_AND_FLIPS does."""
    import albumentations as A
    import cv2

    cv2.setNumThreads(0)  # as its manual advises
    steps = [A.RandomResizedCrop((size, size), CROP_AREA), A.HorizontalFlip(), A.VerticalFlip()]
    if full:
        hole = (size // 8, size // 8)
        steps += [
            A.Affine(
                scale=(0.9, 1.1),
                translate_percent=(-0.06, 0.06),
                rotate=(-45, 45),
                keep_ratio=True,
                border_mode=cv2.BORDER_CONSTANT if with_boxes else cv2.BORDER_REFLECT,
                p=1,
            ),
            A.ColorJitter(0.2, 0.2, 0.2, 0.05, p=1),
            A.CoarseDropout((4, 4), hole, hole, p=1),
        ]
    if to_tensors:
        from albumentations.pytorch import ToTensorV2

        steps += [A.Normalize(), ToTensorV2()]
    return A.Compose(steps, A.BboxParams("pascal_voc", min_visibility=0.25) if with_boxes else None)


def our_adapter(name):
    """Imports only the framework that this adapter needs."""
    if name == "Loader":
        from pipeprep.reader.torch import Loader

        return Loader
    from pipeprep.reader import keras

    return getattr(keras, name)


def data_loader(samples, batch_size, threads, collate=None):
    """PyTorch's own loader, shuffled, with a lasting worker process for each core."""
    from torch.utils.data import DataLoader

    return DataLoader(
        samples,
        batch_size,
        shuffle=True,
        num_workers=threads,
        collate_fn=collate,
        persistent_workers=True,
        multiprocessing_context="fork",
    )
