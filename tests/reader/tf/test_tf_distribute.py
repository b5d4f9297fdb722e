"""The tf.data readers on several hosts, each of which tf.distribute gives a share of the data."""

import os

import keras
import pytest
import tensorflow as tf
from tensorflow.python.distribute.input_lib import DistributedDataset, InputWorkers

from pipeprep.reader.keras import Batches, tf_dataset, tfrecord_dataset
from tests.drawing import draw_dataset, number_in
from tests.helpers import packed


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    """Three shards, which two hosts cannot share evenly."""
    folder = tmp_path_factory.mktemp("shards")
    data = draw_dataset(folder, 30)
    return packed(data.images, folder / "s.tfrec", folds=3, **data.options)


def steps_of(dataset, host, hosts):
    """The numbers of the images in each step, after the rewrite that a strategy gives a host."""
    workers = InputWorkers([("/device:CPU:0", ["/device:CPU:0"])])
    context = tf.distribute.InputContext(hosts, host, hosts)
    strategy = tf.distribute.OneDeviceStrategy("/device:CPU:0")
    share = DistributedDataset(workers, strategy, dataset, hosts, context)
    return [list(map(number_in, images.numpy())) for images, _ in share]


@pytest.mark.parametrize("adapter", [tfrecord_dataset, tf_dataset])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("hosts", [2, 4])
def test_hosts_take_as_many_steps_and_each_row_once(shards, monkeypatch, adapter, shuffle, hosts):
    monkeypatch.setenv("TF_CONFIG", "{}")
    for view in (shards, shards.split(0)[0]):
        shares = [steps_of(adapter(view, 4, shuffle), host, hosts) for host in range(hosts)]
        assert [len(steps) for steps in shares] == [-(-len(view) // 4)] * hosts
        seen = [number for steps in shares for step in steps for number in step]
        assert sorted(seen) == sorted(map(number_in, view[:]))


def test_a_share_by_rank_is_not_divided_again(shards):
    shares = [steps_of(tf_dataset(shards, 4, rank=k, world_size=2), k, 2) for k in (0, 1)]
    assert sorted(number for steps in shares for step in steps for number in step) == [*range(30)]


@pytest.mark.parametrize("adapter", [tfrecord_dataset, tf_dataset, Batches])
def test_the_processes_of_a_keras_distribution_agree_on_the_order(shards, monkeypatch, adapter):
    class OfTwo:
        auto_shard_dataset, num_data_shards = True, 2

    def order():
        return [number_in(image) for images, _ in adapter(shards, 5, True) for image in images]

    assert "TF_CONFIG" not in os.environ and order() != order()
    monkeypatch.setattr(keras.distribution, "distribution", OfTwo)
    assert order() == order() != sorted(order())
