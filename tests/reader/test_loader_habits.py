"""Arguments that people bring from other loaders get an answer that says what to do."""

import pytest

import pipeprep
from pipeprep.reader.torch import Loader
from tests.helpers import packed


def test_habits_from_other_loaders_are_answered(dataset):
    store = packed("images", size=8)
    with pytest.raises(TypeError, match="num_workers, pin_memory; leave these out"):
        Loader(store, 4, pin_memory=True, num_workers=2)
    with pytest.raises(TypeError, match=r"augmnet, num_workers; there are .* augment"):
        Loader(store, 4, augmnet=True, num_workers=2)
    for augment in ("rotate", {"rotate": 15}):
        with pytest.raises(pipeprep.UsageError, match=r"reader\.augment .* rotate=15"):
            Loader(store, 4, augment=augment)
