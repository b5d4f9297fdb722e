"""The adapters for Keras and tf.data."""
