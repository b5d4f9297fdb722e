"""Keras 3 on any back end: `Batches`; and for TensorFlow, `tf_dataset` and `tfrecord_dataset`."""

from pipeprep.reader.tf.dataset import tf_dataset, tfrecord_dataset
from pipeprep.reader.tf.keras_batches import Batches

__all__ = ["Batches", "tf_dataset", "tfrecord_dataset"]
