"""The `pytest-rcti` command, which works on saved runs and checks this machine's meter."""

import argparse
import posixpath
import shlex
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from . import reports
from .errors import InputError
from .gates.evaluation import Gates
from .gates.missing import MissingReason, belongs_to_node
from .history_command import render_history
from .meters.factory import parse_meter_name
from .models import Environment, GridKind, Measurement, Run
from .outputs import check_output
from .saved_runs import OPTION_NAMES, apply_options
from .storage import schema
from .storage.files import write_text
from .storage.merging import merge_runs

# The same as pytest's.
_EXIT_OK, _EXIT_FAILED, _EXIT_USAGE_ERROR = 0, 1, 4
_GATE_OPTIONS = {
    "fail-above": "as --rcti-fail-above",
    "carbon-tolerance": "as --rcti-carbon-tolerance",
    "robustness-tolerance": "as --rcti-robustness-tolerance",
    "drift": "the drift in the regression limit (default: that of the run)",
}
_INCOMPLETE_MESSAGE = (
    "the run is incomplete: it was interrupted or killed, or had a collection error. "
    "Run it again, or pass --partial to compare only the tests that it holds"
)


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}\n{self.format_usage().strip()}")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command.

    Args:
        argv: The arguments, or None for those of the process.

    Returns:
        0 for success, 1 if a gate or the meter check failed, and 4 for a usage error.
    """
    try:
        arguments = _build_parser().parse_args(argv)
        if arguments.command == "meter":
            return _run_meter_check(arguments)
        if arguments.command == "history":
            return _write_history(arguments)
        return _write_report(arguments)
    except (InputError, OSError) as error:
        print(f"ERROR: {error}", file=sys.stderr)
        return _EXIT_USAGE_ERROR


def _build_parser() -> _ArgumentParser:
    parser = _ArgumentParser(
        prog="pytest-rcti", description="Work with saved runs, or check the meter."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    show = commands.add_parser("show", help="print a run or a reference")
    show.add_argument("runs", nargs=1, metavar="RUN", type=Path)
    for name in OPTION_NAMES:
        show.add_argument(f"--{name}", f"--rcti-{name}", help=f"recompute, as --rcti-{name}")
    show.add_argument(
        "--require",
        "--rcti-require",
        action="append",
        default=[],
        metavar="CONSTRAINT",
        help='recommend only a defence that meets this, such as "accuracy>=0.97" (repeatable)',
    )
    merge = commands.add_parser("merge", help="merge the runs of CI shards into one")
    merge.add_argument("runs", nargs="+", metavar="RUN", type=Path)
    compare = commands.add_parser("compare", help="compare a run with a reference")
    compare.add_argument("runs", nargs=1, metavar="RUN", type=Path)
    compare.add_argument("compare", metavar="REFERENCE")
    compare.add_argument(
        "--partial", action="store_true", help="allow the run to lack tests of the reference"
    )
    for name, help_text in _GATE_OPTIONS.items():
        compare.add_argument(f"--{name}", f"--rcti-{name}", dest=name, help=help_text)
    history = commands.add_parser("history", help="follow costs and scores across commits")
    history.add_argument("runs", nargs="+", metavar="RUN", type=Path)
    formats = [*reports.FORMATS, *reports.TRACKER_FORMATS]
    for command in (show, merge, compare, history):
        command.add_argument("--format", choices=formats, help="default: by the suffix of --output")
        command.add_argument("-o", "--output", type=Path, help="default: standard output")
        command.add_argument("-v", "--verbose", action="store_true", help="add each pair's detail")
    meter = commands.add_parser("meter", help="show what this machine would measure, and how well")
    meter.add_argument("--meter", "--rcti-meter", default="auto", help="as --rcti-meter")
    return parser


def _run_meter_check(arguments: argparse.Namespace) -> int:
    from .meters.diagnostics.checks import check_meter

    return _EXIT_OK if check_meter(parse_meter_name(arguments.meter)) else _EXIT_FAILED


def _select_format(arguments: argparse.Namespace) -> str:
    default_format = "json" if arguments.command == "merge" else "text"
    inferred_format = arguments.output and reports.infer_format(arguments.output)
    return str(arguments.format or inferred_format or default_format)


def _write_output(output_path: Path | None, text: str) -> None:
    if output_path:
        write_text(output_path, text)
    else:
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))


def _write_history(arguments: argparse.Namespace) -> int:
    format_name = _select_format(arguments)
    if arguments.output:
        _check_output_path(arguments, arguments.output, format_name)
    _write_output(arguments.output, render_history(arguments.runs, format_name, arguments.verbose))
    return _EXIT_OK


def _write_report(arguments: argparse.Namespace) -> int:
    output_path: Path | None = arguments.output
    format_name = _select_format(arguments)
    is_detailed = format_name == "text" and arguments.verbose
    render = reports.get_renderer("detail" if is_detailed else format_name)
    if output_path:
        _check_output_path(arguments, output_path, format_name)
    run = merge_runs([schema.load_run(path) for path in arguments.runs])
    if arguments.command == "compare":
        run = _evaluate_gates(run, arguments)
    elif arguments.command == "show":
        run = apply_options(run, _get_raw_options(arguments), arguments.require, "--")
    _write_output(output_path, render(run))
    has_failed = run.failures or any(measurement.failures for measurement in run.measurements)
    return _EXIT_FAILED if has_failed and arguments.command == "compare" else _EXIT_OK


def _check_output_path(arguments: argparse.Namespace, output_path: Path, format_name: str) -> None:
    input_paths = [*arguments.runs, *([Path(arguments.compare)] if "compare" in arguments else [])]
    may_replace_input = arguments.command == "merge" and format_name == "json"
    if not may_replace_input and output_path.resolve() in map(Path.resolve, input_paths):
        raise InputError(f"--output would overwrite the input {output_path}: choose another path")
    check_output(output_path)


def _get_raw_options(arguments: argparse.Namespace) -> dict[str, str]:
    return {name: text for name, text in vars(arguments).items() if isinstance(text, str)}


def _evaluate_gates(run: Run, arguments: argparse.Namespace) -> Run:
    raw_options = _get_raw_options(arguments)
    results = run.get_results()

    def build_accept_command(measurement: Measurement | None) -> str:
        assert measurement  # A saved run cannot show that a test was removed.
        # Saving drops a missing test only if the command would have selected it.
        nodeids = [measurement.test, *(() if arguments.partial else missing_nodeids)]
        return _format_save_command(nodeids, measurement.setup, arguments.compare)

    gates = Gates.from_options(raw_options, "--", Path(arguments.compare), build_accept_command)
    assert gates.regression
    missing_nodeids = gates.regression.reference.measurements.keys() - {*results, *run.broken}
    evaluated = run.replace_results(
        gates.evaluate(result.measurement, result.comparisons)
        if result.measurement and not result.errored
        else result
        for result in results.values()
    )
    missing_tests = {}
    for nodeid in missing_nodeids:
        if any(belongs_to_node(nodeid, module) for module in run.skipped_modules):
            missing_tests[nodeid] = MissingReason.MODULE_SKIPPED
        elif not arguments.partial:
            missing_tests[nodeid] = MissingReason.NOT_IN_RUN
    finalized = gates.finalize_run(evaluated, missing_tests)
    # The gates have already reported each baseline that left its pairs without a comparison.
    baselines = {pair.baseline for pair in run.comparisons if pair.baseline_error}
    failures = [
        f"{nodeid} failed or did not finish" for nodeid in run.broken if nodeid not in baselines
    ]
    if run.complete is False and not arguments.partial:
        failures.append(_INCOMPLETE_MESSAGE)
    return replace(finalized, failures=(*finalized.failures, *failures), kind="run")


def _format_save_command(nodeids: Iterable[str], environment: Environment, reference: str) -> str:
    """Reconstruct a pytest command, which a saved run does not record, from its environment."""
    path = posixpath.commonpath([nodeid.partition("::")[0] for nodeid in nodeids]) or "."
    options = [] if environment.custom_meter else [f"--rcti-meter={environment.meter}"]
    if environment.grid_kind is GridKind.USER_SUPPLIED:
        options.append(f"--rcti-intensity={environment.grams_per_kwh!r}")
    elif environment.grid_kind is GridKind.REGION:
        options.append(f"--rcti-country={environment.grid_code}")
    if environment.pue is not None:
        options.append(f"--rcti-pue={environment.pue!r}")
    return shlex.join(["pytest", path, *options, f"--rcti-save={reference}"])
