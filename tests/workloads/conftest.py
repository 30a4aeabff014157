import pytest

from benchmarks.workloads import data


@pytest.fixture(autouse=True)
def isolate_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("RCTI_DATA", str(tmp_path))
    monkeypatch.setenv("RCTI_CACHE", str(tmp_path / "cache"))
    data.locate_archive.cache_clear()
    data.load_dataset.cache_clear()
