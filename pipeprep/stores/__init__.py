"""HDF5, NPY and TFRecord behind one contract (`format.Format`), and the writer they share."""
