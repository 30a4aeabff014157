"""Combine the tests' results into a run, and write its reports and reference."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from .. import reports
from ..comparison.candidates import group_candidates
from ..comparison.requirements import resolve_requirements
from ..errors import InputError
from ..formatting import escape_control_characters
from ..gates.missing import REMOVED_REASONS, MissingReason
from ..models import Comparison, Limits, Run, TestResult
from ..reports.text import build_terminal_lines
from ..storage import reference
from ..storage.files import is_stream, write_text
from ..storage.journal import Journal
from . import serialization
from .configuration import Settings
from .missing_tests import MissingTests

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

_MAX_ERROR_LENGTH = 300
_STOPPED_MESSAGE = (
    "the run was stopped before the gates were evaluated for all tests: run it to the end"
)
_UNFINISHED_MESSAGE = "the test did not finish: its worker crashed, or the run was stopped"


class SummaryPlugin:
    """Receives results from test reports, in a serial run or on the xdist controller."""

    def __init__(
        self, config: pytest.Config, settings: Settings, missing_tests: MissingTests
    ) -> None:
        self._settings = settings
        self._missing_tests = missing_tests
        self._metadata = Run(
            time=datetime.now(UTC).isoformat(timespec="seconds"),
            commit=_read_git_commit(config.rootpath) if settings.output_paths else None,
            embodied_grams_per_hour=settings.embodied_grams_per_hour,
        )
        self._journal: Journal | None = None
        self._journal_path = settings.output_paths.get("json")
        self._pairs: dict[str, str] = {}
        self._results: dict[str, TestResult] = {}
        self._started_tests: set[str] = set()
        self._failed_tests: dict[str, str] = {}  # the first line of each one's first error
        self._passed_tests: set[str] = set()
        self._is_interrupted = False
        self._run: Run | None = None
        self._messages: list[tuple[str, bool]] = []  # (text, is_error)

    def pytest_runtest_logstart(self) -> None:
        # Opened at the first test, so that a usage error does not overwrite the last report.
        path, self._journal_path = self._journal_path, None
        if path and not is_stream(path):
            with suppress(OSError):  # The final write reports the error.
                self._journal = Journal(path, self._metadata)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        nodeid = report.nodeid
        if (pairs := serialization.get_pairs(report)) is not None:
            self._pairs |= pairs
            self._started_tests.add(nodeid)
        if report.failed:
            self._failed_tests.setdefault(nodeid, _read_error_message(report))
        elif report.passed and report.when == "call":
            self._passed_tests.add(nodeid)
        if result := serialization.get_result(report):
            errored = nodeid in self._failed_tests and not result.failures
            if errored and result.measurement:
                measurement = replace(result.measurement, error=self._failed_tests[nodeid])
                result = replace(result, measurement=measurement)
            self._results[nodeid] = result = replace(result, errored=errored)
            if self._journal:
                with suppress(OSError):
                    self._journal.add(nodeid, result)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._is_interrupted |= report.failed

    def pytest_keyboard_interrupt(self) -> None:
        self._is_interrupted = True

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.USAGE_ERROR:
            return
        stopped = self._is_interrupted or session.shouldfail or session.shouldstop
        missing_reasons = self._get_missing_reasons()
        run = self._build_run(
            complete=not stopped and session.exitstatus != pytest.ExitCode.INTERNAL_ERROR
        )
        self._run = run = self._settings.gates.finalize_run(run, missing_reasons)
        gates = self._settings.gates
        if (
            stopped
            and session.exitstatus == pytest.ExitCode.OK
            and gates.uses_energy_ratio(Limits())
        ):
            self._run = run = replace(run, failures=(*run.failures, _STOPPED_MESSAGE))
        if run.failures and session.exitstatus in (
            pytest.ExitCode.OK,
            pytest.ExitCode.NO_TESTS_COLLECTED,
        ):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        self._run = run = self._add_requirements(session, run)
        passed = session.exitstatus == pytest.ExitCode.OK and not stopped
        for format_name, path in self._settings.output_paths.items():
            with self._report_write_errors(session, format_name):
                write_text(path, reports.get_renderer(format_name)(run))
                self._messages.append((f"wrote {path}", False))
        if save_path := self._settings.save_path:
            with self._report_write_errors(session, "save"):
                lines = (
                    self._save_reference(run, save_path, missing_reasons)
                    if passed
                    else [f"not saved to {save_path}: the run was empty, failed or was interrupted"]
                )
                self._messages += [(line, False) for line in lines]

    def pytest_terminal_summary(self, terminalreporter: "TerminalReporter") -> None:
        if self._run is None:
            return
        terminalreporter.write_sep("-", "rcti: the carbon cost of robustness")
        is_verbose = terminalreporter.verbosity > 0
        for line in build_terminal_lines(self._run, self._settings.show_table, is_verbose):
            terminalreporter.write_line(line.text, red=line.is_failure)
        for message, is_error in self._messages:
            terminalreporter.write_line(escape_control_characters(message), red=is_error)

    def _build_run(self, complete: bool) -> Run:
        unfinished = (self._started_tests | self._pairs.keys()) - self._results.keys()
        placeholders = (
            TestResult(None, (Comparison.create_uncompared(nodeid, baseline, _UNFINISHED_MESSAGE),))
            for nodeid, baseline in self._pairs.items()
            if nodeid in unfinished
        )
        errored_tests = (nodeid for nodeid, result in self._results.items() if result.errored)
        return replace(
            self._metadata,
            broken=(*errored_tests, *unfinished),
            skipped_modules=tuple(self._missing_tests.skipped_modules),
            complete=complete and not unfinished,
        ).replace_results([*self._results.values(), *placeholders])

    def _add_requirements(self, session: pytest.Session, run: Run) -> Run:
        """After an unknown score, the reports are still written, so that `show` can correct it."""
        requirements, groups = self._settings.requirements, group_candidates(run)
        if not (requirements and groups):
            return run
        try:
            requirements = resolve_requirements("--rcti-require", requirements, groups)
        except InputError as error:
            self._messages.append((f"ERROR: {error}", True))
            if not run.broken:  # A test that raised an exception may be the one with that score.
                session.exitstatus = pytest.ExitCode.USAGE_ERROR
        return replace(run, requirements=requirements)

    def _get_missing_reasons(self) -> dict[str, MissingReason]:
        """Correct the reasons from collection: a test can request the fixture at run time."""
        return {
            nodeid: MissingReason.HIDDEN
            if reason == MissingReason.UNMEASURED and nodeid not in self._passed_tests
            else reason
            for nodeid, reason in self._missing_tests.reasons.items()
            if nodeid not in self._results and nodeid not in self._failed_tests
        }

    @contextmanager
    def _report_write_errors(self, session: pytest.Session, option: str) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            self._messages.append((f"--rcti-{option} failed: {error}", True))
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def _save_reference(
        self, run: Run, path: Path, missing_reasons: dict[str, MissingReason]
    ) -> list[str]:
        saved = reference.save_reference(
            run,
            path,
            {nodeid for nodeid, reason in missing_reasons.items() if reason in REMOVED_REASONS},
        )
        if not (saved.test_count or saved.dropped):
            return [f"not saved to {path}: no measurement"]
        message = f"saved {saved.test_count} tests to {path}"
        if warning := self._settings.gates.describe_noisy_tests(run):
            message += f"; {warning}"
        return [message, *(f"dropped from the reference: {nodeid}" for nodeid in saved.dropped)]


def _read_error_message(report: pytest.TestReport) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    message = crash.message if crash else report.longreprtext
    return escape_control_characters(message.strip().partition("\n")[0][:_MAX_ERROR_LENGTH])


def _read_git_commit(root: Path) -> str | None:
    with suppress(OSError):  # git is not installed.
        command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
        process = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
        return process.stdout.strip() or None
    return None
