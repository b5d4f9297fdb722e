"""`Augment` as a function, and `views=N`."""

import numpy as np
import pytest
import torch
from PIL import Image

from pipeprep import UsageError
from pipeprep.reader.augment import Augment
from pipeprep.reader.torch import Dataset, Loader
from tests.drawing import put
from tests.reader.samples import COLOURS, GEOMETRY, VALUES, WARPS, read, smooth, store_of

EVERYTHING = Augment(**GEOMETRY, **WARPS, **VALUES)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float16", "float32"])
@pytest.mark.parametrize("depth", [(), (1,), (3,), (6,)])
def test_a_sample_keeps_its_shape_and_follows_its_seed(dtype, depth):
    image = np.resize(smooth(40, 40), (40, 40, *depth)).astype(dtype)[::-1]
    before = image.copy()
    first, again, other = (EVERYTHING(image, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert (first.shape, first.dtype) == (image.shape, image.dtype)
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert np.array_equal(image, before) and np.array_equal(Augment()(image, 0), image)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
@pytest.mark.parametrize("options", [{"vflip": True}, {"hflip": True, "crop": True}, WARPS])
def test_a_mask_follows_its_image(options, dtype):
    mask = smooth(120, 150)[..., 0] > 120
    for seed in range(4):
        image, moved = Augment(**options)(mask * np.uint8(255), seed, mask=mask.astype(dtype))
        assert moved.dtype == dtype and set(np.unique(moved)) == {0, 1}
        assert ((image > 127) == moved).mean() > 0.96


def test_it_serves_wherever_a_function_of_a_sample_does():
    store, flip = store_of([smooth(16, 16)] * 12), Augment(hflip=True)
    mirrored = (read(store, each=flip) == store[0][:, ::-1]).all(axis=(1, 2, 3))
    assert 0 < mirrored.sum() < 12
    assert Dataset(store, flip, image="numpy")[0].shape == (16, 16, 3)
    assert flip(store[0], 0, mask=None)[1] is None


def test_what_it_cannot_change_is_refused():
    image = smooth(20, 30)
    for given in torch.zeros(3, 9, 9), Image.fromarray(image), image / 255, image[None], image[:0]:
        with pytest.raises(UsageError, match="array of uint8"):
            Augment(hflip=True)(given, 0)
    with pytest.raises(UsageError, match=r"mask is \(30, 20\)"):
        Augment(hflip=True)(image, 0, mask=np.zeros((30, 20)))
    with pytest.raises(UsageError, match="channels last"):
        Augment(hflip=True)(image.transpose(2, 0, 1), 0)
    with pytest.raises(UsageError, match="square"):
        Augment(rot90=True)(image, 0)
    with pytest.raises(UsageError, match="is grey"):
        Augment(**COLOURS)(image[..., 0], 0)


@pytest.mark.parametrize("encoding", ["raw", "jpeg"])
def test_views_are_drawn_independently(encoding):
    store = store_of([smooth(48, 48)] * 5, encoding=encoding)
    options = {"augment": EVERYTHING, "size": 16}
    views = read(store, 2, views=3, **options)
    assert views.shape == (5, 3, 16, 16, 3) and len(np.unique(views.reshape(15, -1), axis=0)) == 15
    assert np.array_equal(views[:, 0], read(store, **options))
    assert np.array_equal(views[:, :2], read(store, 4, views=2, **options))


def test_each_view_has_its_own_generator_and_the_target_is_not_repeated(store, device):
    def each(image, rng):
        return np.full_like(image, rng.integers(256))

    ((images, targets),) = Loader(store, 23, seed=0, views=2, each=each, device=device)
    assert (images[:, 0] != images[:, 1]).cpu().float().mean() > 0.9 and targets.shape == (23,)
    for wrong in 0, True, 2.0, 10**6, "two":
        with pytest.raises(UsageError, match="views is one of"):
            Loader(store, 4, views=wrong)


def spot(left, top):
    """A white square on black, and its box of class 1."""
    image = np.zeros((48, 48, 3), np.uint8)
    image[top : top + 12, left : left + 12] = 255
    return image, np.array([[left, top, left + 12, top + 12, 1]], np.float32)


def extent(image):
    lines, columns = np.nonzero(np.asarray(image)[..., 0] > 127)
    return [columns.min(), lines.min(), columns.max() + 1, lines.max() + 1]


def test_boxes_follow_one_sample():
    image, boxes = spot(8, 20)
    for seed in range(6):
        changed, moved = Augment(rot90=True, shift=0.15, zoom=0.2)(image, seed, boxes=boxes)
        assert moved[0].tolist() == pytest.approx([*extent(changed), 1], abs=1)
    assert Augment(hflip=True)(image, 0, boxes=np.zeros((0, 5)))[1].shape == (0, 5)


@pytest.mark.parametrize("views", [2, "flips"])
def test_boxes_follow_each_view_of_each_slice(views):
    spots = [spot(8 + 4 * number, 20) for number in range(4)]
    lines = [f"{n:03},{','.join(map(str, boxes[0, :4]))}\n" for n, (_, boxes) in enumerate(spots)]
    table = put("boxes.csv", "id,xmin,ymin,xmax,ymax\n" + "".join(lines))
    store = store_of([image for image, _ in spots], boxes=table)
    stacks = store.with_columns(study=[0, 0, 1, 1]).stack("study", 2)
    ((images, targets),) = Loader(stacks, 2, seed=0, augment="rot90", views=views)
    for row, view, place in np.ndindex(images.shape[:3]):
        found = targets[row][view][place]["boxes"][0].tolist()
        assert found == pytest.approx(extent(images[row, view, place].movedim(0, -1)), abs=0.01)
    assert stacks.boxes[:][1][1][0, :4].tolist() == extent(spots[3][0])
    assert Dataset(stacks)[1][1][1]["boxes"].tolist() == spots[3][1][:, :4].tolist()
