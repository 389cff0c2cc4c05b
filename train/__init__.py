"""The PyTorch network, its training, table readers and evaluation."""
