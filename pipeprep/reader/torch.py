"""PyTorch: `Loader` for whole batches, and `Dataset` for a stock DataLoader."""

from pipeprep.reader.pytorch.dataset import Dataset
from pipeprep.reader.pytorch.loader import Loader

__all__ = ["Dataset", "Loader"]
