"""A progress bar that leaves no thread or process running."""

import threading

from tqdm import tqdm

_DISPLAY_DELAY_SECONDS = 5.0


class _ProgressBar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # Otherwise tqdm leaves a thread running in the user's process.


# tqdm's default lock is a multiprocessing lock, which starts a resource tracker process.
_ProgressBar.set_lock(threading.RLock())


def create_progress_bar(
    description: str, image_count: int | None, enabled: bool, finished_count: int = 0
) -> _ProgressBar:
    """Create a bar on standard error that appears only in a long run."""
    return _ProgressBar(
        desc=description,
        total=image_count,
        initial=finished_count,
        unit="image",
        disable=not enabled,
        delay=_DISPLAY_DELAY_SECONDS,
        mininterval=1,
        miniters=0,
        smoothing=0,
        leave=False,
    )
