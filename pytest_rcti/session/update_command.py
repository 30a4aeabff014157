"""Build the command that updates the reference after an intended change."""

import os
import re
import shlex
from pathlib import Path

import pytest

_PATH_OPTION = re.compile(r"--rcti-(compare|save|json|markdown|html|csv)")
# Dropped, because the update must run every test that the next comparison will.
_FAILURE_FILTER_OPTIONS = (
    "--lf",
    "--last-failed",
    "--sw",
    "--stepwise",
    "--sw-skip",
    "--stepwise-skip",
)
# Secrets are masked, because the command is published in job summaries and comments.
_SECRET_OPTION = re.compile(
    r"--([\w-]*[-_])?(token|secret|password|passwd|(api|access|secret|private)[-_]?key|dsn)", re.I
)
_PASSWORD_IN_URL = re.compile(r"(?<=://)[^/@\s]+@")


def build_update_command(config: pytest.Config, reference_path: Path | None) -> str:
    """Return this run's command line, with `--rcti-save=reference_path` as its only output.

    Selection and order are kept, because a test's energy can depend on the tests before it.
    """
    assert reference_path
    arguments: list[str] = []
    remaining = iter(map(str, config.invocation_params.args))
    for argument in remaining:
        name, equals, _ = argument.partition("=")
        if _PATH_OPTION.fullmatch(name):
            if not equals:
                next(remaining, None)
        elif _SECRET_OPTION.fullmatch(name) and equals:
            arguments.append(f"{name}=HIDDEN")
        elif arguments and _SECRET_OPTION.fullmatch(arguments[-1]) and argument not in config.args:
            arguments.append(argument if argument.startswith("-") else "HIDDEN")
        elif argument not in _FAILURE_FILTER_OPTIONS:
            arguments.append(_PASSWORD_IN_URL.sub("HIDDEN@", argument))
    invocation_directory = config.invocation_params.dir
    path = (
        os.path.relpath(reference_path, invocation_directory)
        if reference_path.anchor == invocation_directory.anchor
        else reference_path
    )
    separator_index = arguments.index("--") if "--" in arguments else len(arguments)
    return shlex.join(
        [
            "pytest",
            *arguments[:separator_index],
            f"--rcti-save={path}",
            *arguments[separator_index:],
        ]
    )
