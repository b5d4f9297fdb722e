"""The usual way to crop or tile: python write_parts.py SOURCE OUTPUT THREADS [pack's options]

OpenCV reads a photo and tifffile a slide, whole. Rows go into one file, which is not synced.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from glob import glob

import cv2

parser = argparse.ArgumentParser()
for name in ("source", "output", "--crop", "--fit", "--encoding"):
    parser.add_argument(name)
for name in ("threads", "--size", "--tile", "--overlap"):
    parser.add_argument(name, type=int)
given = parser.parse_args()
cv2.setNumThreads(1)


def starts(length):
    return [*range(0, length - given.tile, given.tile - given.overlap), length - given.tile]


def parts_of(image):
    if given.tile:
        corners = [(y, x) for y in starts(image.shape[0]) for x in starts(image.shape[1])]
        return [image[y : y + given.tile, x : x + given.tile] for y, x in corners]
    bright = cv2.threshold(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), 20, 255, cv2.THRESH_BINARY)[1]
    contours = cv2.findContours(bright, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    x, y, width, height = cv2.boundingRect(max(contours, key=cv2.contourArea))
    return [image[y : y + height, x : x + width]]


def row_of(part, is_rgb=False):
    if given.tile and given.crop and cv2.meanStdDev(part)[1].max() < 5:
        return b""
    if given.size:
        part = cv2.resize(part, (given.size, given.size), interpolation=cv2.INTER_AREA)
    if given.encoding == "jpeg":
        return cv2.imencode(".jpg", cv2.cvtColor(part, cv2.COLOR_RGB2BGR) if is_rgb else part)[1]
    return part.copy() if is_rgb else cv2.cvtColor(part, cv2.COLOR_BGR2RGB)


def rows_of(path):
    return list(map(row_of, parts_of(cv2.imread(path))))


paths, pool = sorted(glob(f"{given.source}/*")), ThreadPoolExecutor(given.threads)
with open(given.output, "wb") as output:
    if paths[0].endswith(".tif"):
        import tifffile

        for path in paths:
            parts = parts_of(tifffile.imread(path, maxworkers=given.threads))
            output.writelines(pool.map(lambda part: row_of(part, is_rgb=True), parts))
    else:
        for rows in pool.map(rows_of, paths):
            output.writelines(rows)
