from pathlib import Path

import pytest

from pytest_rcti.cli import main
from pytest_rcti.storage import schema

from .helpers import build_paired_run

DATA = Path(__file__).parent / "data"


@pytest.fixture(autouse=True)
def saved_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, pair in {
        "a": ("a", (10, 0.5), (20, 0.75)),
        "dirtier": ("a", (10, 0.5), (25, 0.75)),
        "b": ("b", (10, 0.5), (5, 0.5)),
    }.items():
        (tmp_path / f"{name}.json").write_text(schema.serialize_run(build_paired_run(pair)))


@pytest.mark.parametrize(
    ("format_name", "expected_text"),
    [("text", "meter: exact"), ("markdown", "| ---"), ("html", "<table"), ("json", '"version"')],
)
def test_show_prints_each_format(format_name, expected_text, capsys):
    assert main(["show", "a.json", "--format", format_name]) == 0
    output = capsys.readouterr().out
    assert expected_text in output
    assert "eco-costly" in output


def test_merge_combines_shards(tmp_path):
    assert main(["merge", "a.json", "b.json", "-o", "all.json"]) == 0
    rows = schema.load_run(tmp_path / "all.json").comparisons
    assert [row.eco_class for row in rows] == ["eco-costly", "eco-ideal"]


@pytest.mark.parametrize(
    ("arguments", "expected_code", "message"),
    [
        ("compare a.json a.json", 0, "passed"),
        ("compare dirtier.json a.json", 1, "regressed by +25.0%"),
        ("compare dirtier.json a.json --carbon-tolerance=30%", 0, "passed"),
        ("compare a.json a.json --fail-above=1", 1, "RCTI is 2"),
        ("compare b.json a.json", 1, "not in the reference"),
        ("compare a.json missing.json", 4, "missing.json does not exist"),
        ("compare a.json b.json -o b.json", 4, "overwrite"),
        ("show missing.json", 4, "missing.json"),
        ("show", 4, "usage"),
    ],
)
def test_exit_codes_match_pytest(arguments, expected_code, message, capsys):
    assert main(arguments.split()) == expected_code
    assert message in " ".join("".join(capsys.readouterr()).split())


def test_compare_agrees_with_the_plugin(suite, capsys):
    suite.pair()
    suite.run("--rcti-save=ref.json")
    suite.pair(robust=(30, 0.6), marker="max_joules=25")
    plugin_result = suite.run("--rcti-compare=ref.json")
    suite.run()
    assert (
        main(["compare", "run.json", "ref.json", "-o", "evaluated.json"]) == plugin_result.ret == 1
    )
    evaluated_run = schema.load_run(suite.path / "evaluated.json")
    failures, accept_command = (
        list(evaluated_run.measurements[1].failures),
        evaluated_run.measurements[1].accept_command,
    )
    assert failures == plugin_result.measured["test_robust"]["failures"][:-1]
    assert len(failures) == 3
    assert accept_command == "pytest test_it.py --rcti-save=ref.json"


def test_accept_command_has_the_runs_meter_and_grid(suite, capsys):
    suite.pair()
    suite.run("--rcti-save=ref.json")
    suite.pair(robust=(30, 0.75))
    suite.run("--rcti-country=France")
    for name in ("ref.json", "run.json"):
        (suite.path / name).write_text(
            (suite.path / name)
            .read_text()
            .replace('"exact"', '"rapl"')
            .replace('"custom_meter": true', '"custom_meter": false')
        )
    assert main(["compare", "run.json", "ref.json"]) == 1
    assert "--rcti-meter=rapl --rcti-country=FRA --rcti-save=ref.json" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("other_source", "flags", "message"),
    [
        ("def test_other(): raise KeyboardInterrupt", [], "the run is incomplete"),
        ("def test_other(): assert False", ["-x"], "the run is incomplete"),
        ("import nothing_of_this_name", ["--continue-on-collection-errors"], "is incomplete"),
        ("", ["test_it.py"], "not in this run. Merge all of its shards"),
    ],
)
def test_compare_fails_a_partial_run_without_the_partial_flag(
    suite, capsys, other_source, flags, message
):
    suite.pair()
    (suite.path / "test_z.py").write_text((suite.path / "test_it.py").read_text())
    suite.run("--rcti-save=ref.json")
    suite.write(other_source, name="test_other")
    suite.run(*flags, subprocess=True)
    capsys.readouterr()
    assert main(["compare", "run.json", "ref.json"]) == 1
    assert message in " ".join(capsys.readouterr().out.split())
    assert main(["compare", "run.json", "ref.json", "--partial"]) == 0


@pytest.mark.parametrize(
    "content",
    [
        b"[project]\nname = 'mine'",
        b'{"name": "mine"}',
        b"PK\x03\x04\x80\xff",
        b'{"format": "pytest-rcti", "version": 99}',
        (DATA / "version-1.json").read_bytes(),
        (DATA / "version-2.json").read_bytes(),
    ],
    ids=["toml", "json", "model", "newer", "version 1", "reference"],
)
def test_output_never_overwrites_a_file_that_is_not_a_report(suite, content):
    path = suite.path / "existing_file"
    path.write_bytes(content)
    (suite.path / "a.json").write_text(
        schema.serialize_run(build_paired_run(("a", (1, 1), (2, 1))))
    )
    suite.pair()
    for flag in ("json", "markdown", "html", "csv"):
        result = suite.pytester.runpytest(f"--rcti-{flag}=existing_file")
        assert (result.ret, result.outlines) == (4, [])
    for command in ("show", "merge"):
        assert main([command, "a.json", "-o", "existing_file"]) == 4
    assert path.read_bytes() == content


@pytest.mark.parametrize("suffix", ["md", "html", "json", "csv", "tex", "txt"])
def test_output_overwrites_an_earlier_report(tmp_path, suffix):
    for run in ("a.json", "b.json"):
        assert main(["show", run, "-o", f"out.{suffix}"]) == 0
    assert "eco-ideal" in (tmp_path / f"out.{suffix}").read_text("utf-8")


@pytest.mark.parametrize(("passes", "expected_code"), [(True, 0), (False, 1)])
def test_meter_check_sets_the_exit_code(monkeypatch, passes, expected_code):
    monkeypatch.setattr(
        "pytest_rcti.meters.diagnostics.checks.check_meter", {"cpu-time": passes}.get
    )
    assert main(["meter", "--meter=CPU_time"]) == expected_code


@pytest.mark.parametrize("body", ["1 / 0", "raise KeyboardInterrupt"])
def test_errored_test_fails_compare_after_a_merge(suite, capsys, body):
    suite.pair()
    suite.run("--rcti-save=ref.json")
    suite.write(f"def test_other(rcti): {body}", name="test_other")
    suite.run(subprocess=True)
    assert main(["merge", "run.json", "ref.json", "-o", "all.json"]) == 0
    assert main(["compare", "all.json", "ref.json"]) == 1
    assert "test_other failed or did not finish" in capsys.readouterr().out


def test_fail_above_option_overrides_the_runs_flag(suite):
    suite.pair()
    suite.run("--rcti-fail-above=5", "--rcti-save=ref.json")
    assert main(["compare", "run.json", "ref.json", "--fail-above=1"]) == 1
