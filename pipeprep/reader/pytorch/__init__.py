"""The adapters for PyTorch. The modules named `for_` hold what one trainer needs."""
