"""Boxes in every reader. Each is a rectangle in the channel of its class."""

import albumentations as A
import numpy as np
import pytest
import tensorflow as tf
import torch

from pipeprep import PipeprepError, UsageError
from pipeprep.reader.augment import Augment
from pipeprep.reader.keras import Batches, tf_dataset, tfrecord_dataset
from pipeprep.reader.torch import Dataset, Loader
from tests.drawing import put
from tests.fields.boxes.scenes import (
    CLASSES,
    SCENES,
    check_tight,
    coco,
    picture,
    put_images,
    seen_in,
)
from tests.helpers import packed
from tests.reader.conftest import stand_in  # noqa: F401

ADAPTERS = (Loader, Batches, tf_dataset)
UPRIGHT = {"hflip": True, "vflip": True, "rot90": True, "crop": True, "shift": 0.3, "zoom": 0.4}


def drawn(path="s.h5", **options):
    put_images()
    return packed("images", path, boxes=coco(), **{"encoding": "raw"} | options)


def samples_of(batches):
    """The (H, W, C) image and the (K, 5) boxes of each sample."""
    for images, found in batches:
        if isinstance(found, list):
            images = images.movedim(1, -1).cpu()
            found = [(one["boxes"].cpu(), one["labels"].cpu()) for one in found]
        else:
            found = zip(found["boxes"], found["labels"], strict=True)
        for image, (edges, labels) in zip(images, found, strict=True):
            boxes = np.column_stack([np.asarray(edges), np.asarray(labels)])
            yield np.asarray(image), boxes[boxes[:, 4] >= 0]


def test_pytorch_gets_a_dict_for_each_image_and_keras_one_that_is_padded():
    store = drawn("s.tfrec")
    ((_, found),) = Loader(store, 4)
    assert [one["labels"].tolist() for one in found] == [[0, 2], [], [1], [2, 0, 1]]
    assert found[1]["boxes"].shape == (0, 4) and found[2]["boxes"].tolist() == [SCENES["c"][0][:4]]
    assert (found[0]["boxes"].dtype, found[0]["labels"].dtype) == (torch.float32, torch.int64)
    assert Dataset(store)[3][1]["labels"].tolist() == [2, 0, 1]
    for adapter in (Batches, tf_dataset, tfrecord_dataset):
        (batch,) = adapter(store, 4, keys={"image": "x", "boxes": "y"})
        edges, labels = (np.asarray(batch["y"][name]) for name in ("boxes", "labels"))
        assert labels.tolist() == [[0, 2, -1], [-1] * 3, [1, -1, -1], [2, 0, 1]]
        assert edges[2].tolist() == [SCENES["c"][0][:4], [-1] * 4, [-1] * 4]


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_box_stays_tight_around_its_rectangle(adapter):
    batches = adapter(
        drawn().subset([0, 1, 2, 3] * 6), 8, seed=1, size=64, augment=Augment(**UPRIGHT)
    )
    samples = list(samples_of(batches))
    for image, boxes in samples:
        check_tight(image, boxes)
    assert 15 < sum(len(boxes) for _, boxes in samples) < 36


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_under_every_warp_what_shows_is_in_its_box(stand_in, device):  # noqa: F811
    augment = Augment(**UPRIGHT | {"crop": False}, rotate=180, shear=20, border="reflect")
    rows, compared = drawn().subset([0, 2, 3] * 12), 0
    for image, boxes in samples_of(
        Loader(rows, 12, seed=2, size=64, augment=augment, device=device)
    ):
        for number, seen in seen_in(image).items():
            if len(own := boxes[boxes[:, 4] == number]):
                assert (own[0, :2] < seen[:2] + 1.5).all() and (own[0, 2:4] > seen[2:] - 1.5).all()
                compared += 1
            else:  # It was dropped, so the picture's edge cuts it.
                assert min(*seen[:2], *(64 - seen[2:])) == 0
    assert compared > 40


def test_test_time_views_have_their_own_boxes():
    ((images, found),) = Loader(drawn(size=64).subset([3]), 1, views="d4")
    for image, boxes in samples_of([(images[0], found[0])]):
        check_tight(image, boxes)


@pytest.mark.parametrize("size", [64, (20, 96), (64, 20)], ids=str)
def test_tensorflow_ops_alone_crop_boxes_as_the_other_readers_do(size):
    store = drawn("s.tfrec")
    ours, theirs = (samples_of(read(store, 2, size=size)) for read in (tfrecord_dataset, Batches))
    for (_, boxes), (_, others) in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(boxes, others, atol=1e-3)


def test_records_have_the_features_of_the_object_detection_api():
    store, sides = drawn("s.tfrec", size=(32, 48), encoding="png"), ("xmin", "ymin", "xmax", "ymax")
    lists = {f"bbox/{side}": tf.float32 for side in sides}
    lists |= {"class/label": tf.int64, "class/text": tf.string}
    spec = {f"image/object/{name}": tf.io.VarLenFeature(kind) for name, kind in lists.items()}
    for name, kind in {"encoded": tf.string, "height": tf.int64, "width": tf.int64}.items():
        spec[f"image/{name}"] = tf.io.FixedLenFeature((), kind)
    records = tf.data.TFRecordDataset(store.stored.parts)
    for record, image, boxes in zip(records, store[:], SCENES.values(), strict=True):
        found, boxes = tf.io.parse_single_example(record, spec), np.reshape(boxes, (-1, 5))
        *edges, labels, names = (found[f"image/object/{name}"].values.numpy() for name in lists)
        np.testing.assert_allclose(np.transpose(edges), boxes[:, :4] / (96, 64, 96, 64), atol=1e-6)
        assert labels.tolist() == (boxes[:, 4] + 1).tolist()
        assert names.tolist() == [CLASSES[k].encode() for k in boxes[:, 4]]
        assert (found["image/height"], found["image/width"]) == (32, 48)
        assert np.array_equal(tf.io.decode_image(found["image/encoded"]), image)


def test_keras_takes_more_boxes_than_its_first_batches_have():
    class Counting(tf.keras.Model):
        def test_step(self, batch):
            return {"boxes": tf.reduce_sum(tf.cast(batch[1]["labels"] >= 0, tf.float32))}

    model = Counting()
    model.compile()
    assert model.evaluate(Batches(drawn().subset([2, 2, 1, 3]), 1), verbose=0) == 3


def test_records_of_boxes_that_were_cut_out_keep_the_usual_image():
    (record,) = tf.data.TFRecordDataset(drawn("s.tfrec", crop="boxes", size=8).stored.parts).take(1)
    assert "image" in tf.train.Example.FromString(record.numpy()).features.feature


def test_functions_get_the_boxes():
    def without_ants(image, rng, boxes):
        return image, boxes[boxes[:, 4] != 0]

    store = drawn()
    for adapter in ADAPTERS:
        batches = adapter(
            store, 2, each=without_ants, transform=lambda images, boxes: (images, boxes)
        )
        assert [len(boxes) for _, boxes in samples_of(batches)] == [1, 0, 1, 2]
        with pytest.raises(UsageError, match="leave the boxes"):
            adapter(store, 2, each=lambda image, rng: image)


@pytest.mark.parametrize("label_fields", [None, ["labels"]])
def test_albumentations_moves_the_boxes(label_fields):
    def pipeline(box_format):
        return A.Compose(
            [A.HorizontalFlip(p=1)], bbox_params=A.BboxParams(box_format, label_fields)
        )

    store = drawn()
    samples = list(samples_of(Loader(store, 2, each=pipeline("pascal_voc"))))
    for image, found in Dataset(store, pipeline("pascal_voc"), image="numpy"):
        samples.append((image, np.column_stack([found["boxes"], found["labels"]])))
    assert [len(boxes) for _, boxes in samples] == [2, 0, 1, 3] * 2 and samples[0][1][0, 0] > 55
    for image, boxes in samples:
        check_tight(image, boxes, 0.01)
    for wrong in (pipeline("coco"), A.HorizontalFlip(p=1)):
        with pytest.raises(PipeprepError, match="pascal_voc"):
            list(Loader(store, 2, each=wrong))


def test_masks_and_boxes_move_together():
    put_images()
    for name, boxes in SCENES.items():
        put(f"masks/{name}.png", picture(boxes).getchannel(2).point(lambda level: level > 0))
    store = packed("images", boxes=coco(), masks="masks").subset([0, 3] * 4)
    ((_, found),) = Loader(store, 8, seed=0, size=64, augment=Augment(**UPRIGHT))
    cows = [one["boxes"][one["labels"] == 2].tolist() for one in found["boxes"]]
    for mask, own in zip(found["mask"], cows, strict=True):
        check_tight(np.dstack([mask * 255] * 3), [[*edges, 2] for edges in own])
    assert sum(map(len, cows)) > 3


@pytest.mark.parametrize("box", [[8, 4, 40, 28], [8, 4, 40, 28, -1, 0.5]])
def test_one_sample_keeps_whatever_follows_the_edges(box):
    _, moved = Augment(zoom=0.1)(
        np.zeros((64, 96, 3), np.uint8), np.random.default_rng(0), boxes=[box]
    )
    assert moved[0, 4:].tolist() == box[4:]
