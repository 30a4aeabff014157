"""Disables busy-waiting in thread pools, because the CPU-time estimate would count it as work."""

import os
import sys
from collections.abc import Callable

_POLICY_VARIABLE = "OMP_WAIT_POLICY"
# OpenBLAS spins for 2**OPENBLAS_THREAD_TIMEOUT cycles, and its minimum value is 4.
_ENV_DEFAULTS = {_POLICY_VARIABLE: "passive", "OPENBLAS_THREAD_TIMEOUT": "4"}
_OVERRIDE_VARIABLES = ("GOMP_SPINCOUNT", "KMP_BLOCKTIME")
_OPENMP_MODULES = ("torch", "sklearn", "xgboost", "lightgbm")


def set_passive_wait_policy() -> Callable[[], None]:
    """Set the wait variables that the user has not set, unless OpenMP has already read them.

    Returns:
        A function that removes the variables again.
    """
    is_openmp_loaded = any(name in sys.modules for name in _OPENMP_MODULES)
    added = [] if is_openmp_loaded else [name for name in _ENV_DEFAULTS if name not in os.environ]
    os.environ.update({name: _ENV_DEFAULTS[name] for name in added})

    def restore_environment() -> None:
        for name in added:
            os.environ.pop(name, None)

    return restore_environment


def get_wait_policy() -> str:
    """Return the wait policy and its overrides. Under "default", threads spin before they sleep."""
    policy = os.environ.get(_POLICY_VARIABLE, "").strip().lower() or "default"
    overrides = (f"{name}={os.environ[name]}" for name in _OVERRIDE_VARIABLES if name in os.environ)
    return ", ".join([policy, *overrides])
