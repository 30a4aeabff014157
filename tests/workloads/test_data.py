from http.client import IncompleteRead
from tarfile import ReadError
from types import SimpleNamespace
from urllib.error import URLError

import numpy as np
import pytest
from torchvision import datasets

from benchmarks.workloads import data


def test_missing_dataset_falls_back_to_embedded_digits():
    digits = data.load_dataset(data.select_dataset("cifar10"))
    assert (digits.name, digits.train.images.shape) == ("digits5k", (4000, 1, 28, 28))
    assert len(digits.test.labels.unique()) == 10


def test_download_is_cached_and_failed_download_falls_back(monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
    calls = []

    def download_cifar(directory, train, download):
        calls.append(train)
        return SimpleNamespace(data=pixels, targets=[1, 2, 3])

    def raise_url_error(directory, train, download):
        raise URLError("no route")

    monkeypatch.delenv("RCTI_DATA")
    monkeypatch.setattr(datasets, "CIFAR10", download_cifar)
    monkeypatch.setattr(datasets, "MNIST", raise_url_error)
    assert data.select_dataset("cifar10") == "cifar10"
    data.locate_archive.cache_clear()
    assert data.load_dataset("cifar10").test.pixels[2, 1, 4, 5] == pixels[2, 4, 5, 1]
    assert calls == [True, False]
    assert data.select_dataset("mnist") == "digits5k"


@pytest.mark.parametrize(
    "error", [IncompleteRead(b"abc"), EOFError(), ReadError(), RuntimeError("bad checksum")]
)
def test_truncated_download_falls_back_and_leaves_no_file(monkeypatch, tmp_path, error):
    def raise_download_error(directory, train, download):
        raise error

    monkeypatch.delenv("RCTI_DATA")
    monkeypatch.setattr(datasets, "CIFAR10", raise_download_error)
    assert data.select_dataset("cifar10") == "digits5k"
    assert not list((tmp_path / "cache").iterdir())


@pytest.mark.parametrize("corruption", ["truncated", "empty", "other data set", "missing key"])
def test_corrupt_archive_error_names_the_file(tmp_path, corruption):
    pixels = np.zeros((2, 32, 32, 3) if corruption == "other data set" else (2, 28, 28), np.uint8)
    arrays = {"x_train": pixels, "y_train": [0, 1], "x_test": pixels, "y_test": [0, 1]}
    path = tmp_path / "mnist.npz"
    np.savez(path, **(arrays if corruption != "missing key" else {"x": pixels}))
    path.write_bytes(path.read_bytes()[: {"truncated": 500, "empty": 0}.get(corruption)])
    with pytest.raises(ValueError, match=r"mnist\.npz is corrupt, or is not mnist"):
        data.load_dataset("mnist")
