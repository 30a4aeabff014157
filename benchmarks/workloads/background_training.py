"""Training the thesis' model in a subprocess, while another unmetered model trains."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .runtime import logger
from .smoothing import SCALES, THESIS_L, load_thesis_model


@contextmanager
def train_thesis_model_in_background(data_name: str, scale_name: str) -> Iterator[None]:
    """Train during the block and wait at its end, so that no metered call overlaps the training.

    If that process fails, the test that needs the model resumes the training and shows the error.
    """
    command = [sys.executable, "-m", __name__, data_name, scale_name]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as process:
        logger.info("training the thesis' model in a second process, unless it is cached")
        try:
            yield
        except BaseException:
            process.kill()
            raise


if __name__ == "__main__":
    load_thesis_model(sys.argv[1], THESIS_L, SCALES[sys.argv[2]])
