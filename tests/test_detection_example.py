"""The detection script goes from folders to a submission. `make test-vision` runs it."""

import csv
import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from tests.conftest import ROOT
from tests.helpers import python
from tests.manual import RUN_SCRIPT


def rows_of(name):
    return list(csv.reader(Path(name).read_text().splitlines()))[1:]


def overlap(one, other):
    """Intersection over union, or 0 for rows of another image or class."""
    if (one[0], one[5]) != (other[0], other[5]):
        return 0
    boxes = np.array([one[1:5], other[1:5]], float)
    shared = (boxes[:, 2:].min(axis=0) - boxes[:, :2].max(axis=0)).clip(0).prod()
    return shared / ((boxes[:, 2:] - boxes[:, :2]).prod(axis=1).sum() - shared)


def test_a_torchvision_detector_goes_from_folders_to_a_submission(own_folder):
    if not (find_spec("torchvision") or os.getenv("EXPECT_TORCHVISION")):
        pytest.skip("needs torchvision: make test-vision")
    python(RUN_SCRIPT, ROOT / "docs/examples/draw_boxes.py", ".")
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    printed = python(RUN_SCRIPT, ROOT / "docs/examples/detect_torch.py", env=one_thread)
    assert float(printed.split()[-1]) > 0.85
    answers, found = rows_of("solution.csv"), rows_of("submission.csv")
    best = np.array([max(overlap(true, row) for row in found) for true in answers])
    assert 2 * np.count_nonzero(best > 0.5) / (len(answers) + len(found)) > 0.85
    assert np.median(best) > 0.8
