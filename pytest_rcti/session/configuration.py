"""Validate the flags and ini keys once, and convert them to settings."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from .. import reports
from ..comparison.builder import IndexConfig
from ..comparison.requirements import parse_requirement
from ..errors import InputError
from ..gates.evaluation import Gates
from ..measurement.stopping import DEFAULT_BUDGET_SECONDS
from ..meters.factory import parse_meter_name
from ..meters.grid import Grid, parse_grid
from ..models import Requirement
from ..options import OPTIONS, get_option_key
from ..outputs import check_output
from ..parsing import parse_floor, parse_grams, parse_number, parse_pue, parse_volume
from ..storage import schema
from ..storage.files import check_writable
from .update_command import build_update_command

_REPORT_FORMATS = ("json", "markdown", "html", "csv")


@dataclass(frozen=True)
class Settings:
    """The validated options of a run. Paths are absolute."""

    show_table: bool
    output_paths: dict[str, Path]  # by report format
    save_path: Path | None
    meter_name: str
    grid: Grid
    gates: Gates
    index_config: IndexConfig
    budget_seconds: float
    referenced_tests: frozenset[str]  # the node ids in the --rcti-compare and --rcti-save files
    requirements: tuple[Requirement, ...]  # Their names can be checked only after the tests.
    embodied_grams_per_hour: float | None


@contextmanager
def convert_input_errors() -> Iterator[None]:
    """Re-raise an `InputError` as `pytest.UsageError`, which exits without a traceback."""
    try:
        yield
    except InputError as error:
        raise pytest.UsageError(f"rcti: {error}") from None


def read_settings(config: pytest.Config, check_outputs: bool) -> Settings:
    """Read the options. A flag overrides its ini key.

    Args:
        config: pytest's configuration.
        check_outputs: Whether to check that each output path may be written.

    Raises:
        InputError: If an option's value or the reference file is invalid.
    """
    flags = {name: config.getoption(get_option_key(name)) for name in OPTIONS}
    flags = {name: value for name, value in flags.items() if value is not None}
    ini_values = {name: str(config.getini(get_option_key(name))) for name in OPTIONS}
    raw_options = {name: value for name, value in ini_values.items() if value} | flags
    if "country" in flags and "intensity" not in flags:
        raw_options.pop("intensity", None)

    # Resolved here, because a test may change the working directory.
    paths = {}
    for name in (*_REPORT_FORMATS, "save", "compare"):
        if name in raw_options:
            if not raw_options[name].strip():
                raise InputError(f"--rcti-{name} needs a path, not an empty value")
            base_directory = config.invocation_params.dir if name in flags else config.rootpath
            paths[name] = base_directory / Path(os.path.expandvars(raw_options[name])).expanduser()
    if check_outputs:
        _validate_output_paths(paths)
    explicit_flags = {str(arg).partition("=")[0] for arg in config.invocation_params.args}
    if "--rcti-save" in explicit_flags and "--rcti-compare" not in explicit_flags:
        # --rcti-save accepts a change that the ini file's rcti_compare would reject.
        paths.pop("compare", None)
    reference_path = paths.get("compare")
    gates = Gates.from_options(
        raw_options,
        "--rcti-",
        reference_path,
        lambda _: build_update_command(config, reference_path),
    )
    referenced_tests = set(gates.regression.reference.measurements if gates.regression else ())
    if "save" in paths and paths["save"] != reference_path and paths["save"].exists():
        referenced_tests |= {
            measurement.test for measurement in schema.load_run(paths["save"]).measurements
        }
    grid = parse_grid(raw_options.get("country"), raw_options.get("intensity"), "--rcti-")
    if "pue" in raw_options:
        grid = grid._replace(pue=parse_pue("--rcti-pue", raw_options["pue"]))
    requirements = config.getoption("rcti_require") or config.getini("rcti_require")
    embodied = raw_options.get("embodied")
    defaults = IndexConfig()
    return Settings(
        show_table=bool(config.getoption("rcti_report") or config.getoption("rcti_require")),
        output_paths={name: paths[name] for name in _REPORT_FORMATS if name in paths},
        save_path=paths.get("save"),
        meter_name=parse_meter_name(raw_options.get("meter", "auto")),
        grid=grid,
        gates=gates,
        index_config=IndexConfig(
            parse_volume("--rcti-volume", raw_options.get("volume", str(defaults.volume))),
            parse_floor("--rcti-floor", raw_options.get("floor", str(defaults.floor))),
            gates.drift,
        ),
        budget_seconds=parse_number(
            "--rcti-budget",
            raw_options.get("budget", str(DEFAULT_BUDGET_SECONDS)).removesuffix("s"),
            "3",
        ),
        referenced_tests=frozenset(referenced_tests),
        requirements=tuple(parse_requirement("--rcti-require", text) for text in requirements),
        embodied_grams_per_hour=None
        if embodied is None
        else parse_grams("--rcti-embodied", embodied),
    )


def _validate_output_paths(paths: dict[str, Path]) -> None:
    for name, path in paths.items():
        if name == "save":
            check_writable(path)
        if name in _REPORT_FORMATS:
            reports.get_renderer(name)  # Raises if the format's extra is not installed.
            for other_name in paths:
                if other_name != name and paths[other_name].resolve() == path.resolve():
                    raise InputError(
                        f"--rcti-{name} would overwrite --rcti-{other_name}'s file {path}: "
                        "give each option a different path"
                    )
            check_output(path)
