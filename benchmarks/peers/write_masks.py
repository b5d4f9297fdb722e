"""OpenCV's way to stretch images and masks: python write_masks.py SOURCE OUTPUT SIZE THREADS

Each `name.jpg` has a `name_mask.png` beside it. Raw rows go into two files, which are not synced.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from glob import glob

import cv2

source, output, size, threads = sys.argv[1:]
size = (int(size), int(size))
cv2.setNumThreads(1)


def one(path):
    image = cv2.resize(cv2.imread(path), size, interpolation=cv2.INTER_AREA)
    mask = cv2.imread(path.removesuffix(".jpg") + "_mask.png", cv2.IMREAD_UNCHANGED)
    mask = cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB), mask


with open(f"{output}.images", "wb") as images, open(f"{output}.masks", "wb") as masks:
    for image, mask in ThreadPoolExecutor(int(threads)).map(one, sorted(glob(f"{source}/*.jpg"))):
        images.write(image)
        masks.write(mask)
