import pytest
import torch

from .models import build_problem


@pytest.fixture
def problem():
    return build_problem()


@pytest.fixture(autouse=True)
def use_one_thread():
    """Avoid the synchronization of threads, which dominates the time of such small tensors."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)
