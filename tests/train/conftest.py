import pytest
import torch


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """Tiny networks gain nothing from threads, which fight each other under pytest-xdist."""
    torch.set_num_threads(1)
