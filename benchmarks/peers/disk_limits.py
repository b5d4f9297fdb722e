"""What a disk allows: python disk_limits.py read FILE, or create FOLDER COUNT"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from timing import time_call

PIECE, THREADS = 1 << 17, 64


def read(path):
    descriptor = os.open(path, os.O_RDONLY)
    offsets = range(0, os.fstat(descriptor).st_size, PIECE)
    with ThreadPoolExecutor(THREADS) as pool:
        sum(pool.map(lambda offset: len(os.pread(descriptor, PIECE, offset)), offsets))


def create(folder, count):
    """Empty files, in one folder."""
    paths = [Path(folder, str(number)) for number in range(int(count))]
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(lambda path: open(path, "xb").close(), paths))


time_call(lambda: {"read": read, "create": create}[sys.argv[1]](*sys.argv[2:]))
