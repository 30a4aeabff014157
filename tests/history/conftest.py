import pytest

from pytest_rcti.cli import main

from .runs import save_runs


@pytest.fixture
def run_history(tmp_path, capsys):
    """Return a function that saves runs and returns the output of `pytest-rcti history`."""

    def run_command(runs, *options):
        assert main(["history", *save_runs(runs, tmp_path), *options]) == 0
        return capsys.readouterr().out

    return run_command
