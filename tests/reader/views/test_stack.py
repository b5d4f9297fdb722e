"""Stacks: a row for each study, in every reader."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image

import pipeprep
from pipeprep import UsageError
from pipeprep.reader.augment import Augment
from pipeprep.reader.torch import Dataset, Loader
from tests.drawing import put
from tests.helpers import packed
from tests.reader.samples import images_of, smooth

LENGTHS = {"b": 12, "a": 3, "c": 7, "d": 5, "e": 4, "f": 6}
MOVES = Augment(hflip=True, rot90=True, crop=True, rotate=30, brightness=0.2, cutout=(1, 0.2))


def draw_studies(folder, alike):
    """A slice's shade tells its study and number, unless all are to be `alike`."""
    lines = []
    for number, (study, length) in enumerate(LENGTHS.items()):
        for place in range(length):
            image = smooth(16, 16) if alike else np.full((16, 16, 3), 20 * number + place, np.uint8)
            put(folder / f"in/{study}{place}.png", Image.fromarray(image))
            put(folder / f"masks/{study}{place}.png", Image.fromarray(image[..., 0] % 3))
            lines.append(f"{study}{place},{study},{place},{1 + number},{number % 2},{number % 3}\n")
    mixed = np.random.default_rng(0).permutation(lines)
    (folder / "t.csv").write_text("id,study,slice,weight,target,fold\n" + "".join(mixed))
    return folder


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    return draw_studies(tmp_path_factory.mktemp("studies"), alike=False)


def pack_of(folder, name, **options):
    return packed(folder / "in", folder / name, labels=folder / "t.csv", **options)


@pytest.fixture(scope="module")
def slices(drawn):
    return pack_of(drawn, "s.h5")


@pytest.fixture(scope="module")
def masked(drawn):
    return pack_of(drawn, "m.tfrec", masks=drawn / "masks", encoding="png")


@pytest.fixture(scope="module")
def alike(tmp_path_factory):
    folder = draw_studies(tmp_path_factory.mktemp("alike"), alike=True)
    return pack_of(folder, "s.h5", masks=folder / "masks").stack("study", 3)


def shades(stack):
    return np.asarray(stack)[:, 0, 0, 0].tolist()


@pytest.mark.parametrize("order", ["slice", None])
def test_slices_are_evenly_spaced_and_sort_as_numbers(slices, order):
    studies = slices.stack("Study", 4, order=order)
    assert studies.shape == (6, 4, 16, 16, 3) and "6 stacks of 4x16x16x3" in repr(studies)
    assert studies.ids.tolist() == list(dict.fromkeys(slices.table["study"]))
    assert shades(studies.select("b")[0]) == [0, 4, 7, 11]
    assert shades(studies.select("a")[0]) == [20, 21, 21, 22]
    assert shades(slices.stack("study", 1).select("c")[0]) == [43]


@pytest.mark.parametrize(
    "words", [["-10.5", "-2", "1e1"], ["s2", "s10", "t1"], ["1_2", "1_10", "2_1"]]
)
def test_text_sorts_as_numbers(slices, words):
    three = slices.select(["a2", "a0", "a1"]).with_columns(at=[words[2], words[0], words[1]])
    assert shades(three.stack("study", 3, order="at")[0]) == [20, 21, 22]


def test_a_stack_has_the_labels_that_its_slices_share(slices):
    studies = slices.stack(["fold", "study"], 2).select(["0/b", "1/a", "2/c"])
    assert studies.targets.tolist() == [0, 1, 0] and studies.classes == slices.classes
    assert list(studies.table) == ["study", "weight", "target", "fold"]
    train, val = studies.split(fold=1)
    assert (train.ids.tolist(), shades(val[0])) == (["0/b", "2/c"], [20, 22])


def test_it_is_a_view_like_any_other(masked):
    studies = masked.stack("study", 3)
    every = studies[:]
    assert np.array_equal(np.stack(list(studies)), every)
    assert np.array_equal(studies.masks[:], every[..., 0] % 3)
    assert studies.source_sizes.shape == (6, 3, 2)
    assert studies.stats()[0] == pytest.approx(every.mean() / 255)
    for other in pickle.loads(pickle.dumps(studies)), studies.load():
        assert np.array_equal(other[:], every) and other.ids.tolist() == studies.ids.tolist()
    assert len(masked.subset([]).stack("study", 3)) == 0


def test_stacks_of_two_stores_join(drawn, slices):
    first, second = slices.stack("study", 3), pack_of(drawn, "s.npy").stack("study", 3).subset([4])
    joined = pipeprep.concat([first, second])
    assert np.array_equal(images_of(Loader(joined, 4)), np.concatenate([first[:], second[:]]))
    with pytest.raises(UsageError, match="as many images"):
        pipeprep.concat([first, slices])


def test_what_has_two_readings_stops(slices):
    lone = slices.ids == "c1"
    for view, order, message in [
        (slices.with_targets(lone), None, "the target differs within 1 stack: c"),
        (slices.with_columns(fold=lone), None, "the fold differs within 1 stack: c"),
        (slices, "weight", "two images have the same weight within 6 stacks"),
        (slices.with_columns(slice=np.where(lone, np.nan, 1)), "slice", "c1  has no slice"),
        (slices.with_columns(study=np.where(lone, "", "x")), None, "c1  has no study"),
        (slices.stack("study", 2), None, "stacks already"),
        (slices, "depth", "no column 'depth'"),
    ]:
        with pytest.raises(UsageError, match=message):
            view.stack("study", 2, order=order)
    for count in 0, 1.5, 10**12:
        with pytest.raises(UsageError, match="count"):
            slices.stack("study", count)


def test_a_stack_that_a_split_has_cut_stops(drawn, tmp_path):
    lines = [line.rpartition(",")[0] for line in (drawn / "t.csv").read_text().splitlines()]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    store = packed(drawn / "in", labels=tmp_path / "t.csv", folds=2, group="none")
    val = store.split(0)[1]
    for view in store, val, val.with_targets(None):
        with pytest.raises(UsageError, match=r'(?s)the fold differs.*group="study"'):
            view.stack("study", 2)
    mended = store.with_columns(fold=store.table["weight"] % 2)
    assert len(mended.split(0)[1].stack("study", 2)) == 3


@pytest.mark.parametrize("cache", [None, "ram", "device"])
def test_a_loader_gives_stacks_with_their_masks(masked, device, cache):
    studies = masked.stack("study", 3)
    keys = ["image", "mask", "target", "features", "row"]
    loader = Loader(studies, 4, True, device=device, cache=cache, keys=keys, columns="weight")
    for batch in loader:
        rows = batch["row"].tolist()
        assert np.array_equal(batch["image"].movedim(-3, -1).cpu(), studies[rows])
        assert np.array_equal(batch["mask"].cpu(), studies.masks[rows])
        assert batch["target"].tolist() == studies.targets[rows].tolist()
        assert batch["features"][:, 0].tolist() == studies.table["weight"][rows].tolist()


@pytest.mark.parametrize("views", [None, 2, "flips"])
def test_a_stack_has_one_draw(alike, device, views):
    ((images, masks),) = Loader(alike, 6, seed=0, augment=MOVES, views=views, device=device)
    axes = {None: (3,), 2: (2, 3), "flips": (4, 3)}[views]
    assert images.shape == (6, *axes, 3, 16, 16) and masks.shape == (6, *axes, 16, 16)
    for stacks in images.cpu().reshape(-1, 3, 3 * 256), masks.cpu().reshape(-1, 3, 256):
        assert (stacks == stacks[:, :1]).all() and len(stacks.unique(dim=0)) == len(stacks)


def test_fixed_views_keep_each_stack_together(masked, device):
    studies = masked.stack("study", 3)
    ((images, masks),) = Loader(studies, 6, views="hflip", device=device)
    assert np.array_equal(images.cpu()[:, 1, :, 0], studies[:][..., 0])
    assert np.array_equal(masks.cpu()[:, 1], studies.masks[:])


def test_functions_get_the_images_of_stacks(slices):
    def each(image, rng):
        return np.full_like(image, rng.integers(200))

    studies = slices.stack("study", 3)
    ((images, _),) = Loader(studies, 6, seed=0, each=each, transform=lambda x: x[:, 0, 0, 0] + 1)
    assert (
        images.shape == (6, 3) and (images == images[:, :1]).all() and images.unique().numel() > 3
    )


def test_weights_and_resuming_count_stacks(slices):
    studies = slices.stack("study", 2)
    options = {"weights": "weight", "epoch_size": 21, "augment": MOVES, "keys": ["image", "row"]}
    whole = list(Loader(studies, 3, seed=1, **options))
    counts = np.bincount(torch.cat([batch["row"] for batch in whole]))
    assert counts.tolist() == studies.table["weight"].tolist()
    first = Loader(studies, 3, seed=1, **options)
    next(iter(first))
    (second := Loader(studies, 2, **options)).load_state_dict(first.state_dict())
    assert torch.equal(*(torch.cat([b["image"] for b in some]) for some in (second, whole[1:])))
    with pytest.raises(UsageError, match="differs in rows"):
        Loader(slices.stack("study", 3), 3, **options).load_state_dict(first.state_dict())


def test_a_dataset_gives_whole_stacks(masked):
    studies = masked.stack("study", 3)
    dataset = Dataset(studies, lambda image, mask: (image.flip(0), mask.flip(0)), "imagenet")
    ((images, masks),) = torch.utils.data.DataLoader(dataset, 6)
    ((plain, plain_masks),) = Loader(studies, 6, normalize="imagenet")
    assert torch.allclose(images, plain.flip(1), atol=1e-5)
    assert torch.equal(masks, plain_masks.flip(1))
    assert np.array_equal(Dataset(studies, image="numpy")[-1][0], studies[5])
    with pytest.raises(UsageError, match="whole stack"):
        Dataset(studies, image="pil")


def test_slices_of_their_own_shapes(drawn):
    studies = pack_of(drawn, "own.h5", size=8, fit="shorter").stack("study", 2).select(["a", "b"])
    assert [shades(stack) for stack in studies[:]] == [[20, 22], [0, 11]]
    assert [shades(stack) for stack in images_of(Loader(studies, 2, size=4))] == [[20, 22], [0, 11]]
    assert [image.shape for image in Dataset(studies)[0][0]] == [(3, 8, 8)] * 2


def test_keras_and_tf_data_give_what_a_loader_does(masked):
    from pipeprep.reader.keras import Batches, tf_dataset, tfrecord_dataset

    studies = masked.stack("study", 3)
    options = {"shuffle": True, "seed": 2, "augment": MOVES, "views": 2, "normalize": "unit"}
    ((images, masks),) = Loader(studies, 6, **options)
    for reader in Batches, tf_dataset:
        (batch,) = reader(studies, 6, **options)
        assert np.array_equal(batch[0], images.movedim(-3, -1)) and np.array_equal(batch[1], masks)
    with pytest.raises(UsageError, match="stacks"):
        tfrecord_dataset(studies, 2)
