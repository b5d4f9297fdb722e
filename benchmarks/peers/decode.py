"""Decoding alone: python decode.py SOURCE SIZE THREADS

libjpeg-turbo decodes each JPEG to RGB at the smallest fast scale that covers the size, and Pillow
decodes each PNG. Nothing is resized, checked or written.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import simplejpeg
from PIL import Image
from timing import time_call

source, size, threads = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


def decode(path):
    if path.endswith(".png"):
        Image.open(path).load()
        return
    with open(path, "rb") as file:
        data = file.read()
    height, width, *_ = simplejpeg.decode_jpeg_header(data)
    shrink = next((k for k in (8, 4, 2) if min(height, width) >= k * size), 1)
    simplejpeg.decode_jpeg(data, min_height=-(-height // shrink))


def decode_share(paths):
    for path in paths:
        decode(path)


def decode_all():
    paths = sorted(os.path.join(source, name) for name in os.listdir(source))
    step = max(1, min(16, len(paths) // threads))
    shares = [paths[start : start + step] for start in range(0, len(paths), step)]
    list(ThreadPoolExecutor(threads).map(decode_share, shares))


time_call(decode_all)
