import pytest


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--rcti-country=Frnace"], "Near matches: France (FRA)"),
        (["--rcti-intensity=-1"], "--rcti-intensity takes a finite number"),
        (["--rcti-fail-above=1,5"], "not '1,5'"),
        (["--rcti-carbon-tolerance=10"], "write 10%"),
        (["--rcti-volume=0"], "a number of items from 1"),
        (["--rcti-volume=1.000"], "ambiguous"),
        (["--rcti-floor=10"], "write 10%"),
        (["--rcti-budget=soon"], "--rcti-budget takes a finite number"),
        (["--rcti-csv=tox.ini"], "will not write over"),
        (["--rcti-meter=wall"], "takes auto, cpu-time"),
        (["--rcti-compare=missing.json"], "missing.json does not exist"),
        (["--rcti-compare=tox.ini"], "tox.ini: it is damaged"),
        (["--rcti-save=tox.ini"], "tox.ini: it is damaged"),
        (["--rcti-markdown", "test_it.py"], "will not write over"),
        (["--rcti-markdown=."], "it is a directory"),
        (["--rcti-markdown="], "needs a path"),
        (["--rcti-html=exact.py/page.html"], "cannot write"),
        (["--rcti-save=run.json"], "would overwrite"),
    ],
)
def test_invalid_option_is_usage_error_before_collection(suite, flags, message):
    suite.pair()
    result = suite.run(*flags)
    assert result.ret == 4
    assert message in result.text
    assert "collected" not in result.text


@pytest.mark.parametrize(
    ("ini", "flags", "grid"),
    [
        ("", [], "world average, 475 g"),
        ("rcti_country = fr", [], "France (FRA)"),
        ("rcti_country = fr", ["--rcti-intensity=7"], "as given, 7 g"),
        ("rcti_intensity = 7", ["--rcti-country=UK"], "United Kingdom (GBR)"),
    ],
)
def test_report_header_names_grid(suite, ini, flags, grid):
    suite.pair()
    suite.pytester.makeini(f"[pytest]\n{ini}")
    assert f"grid: {grid}" in suite.run(*flags).text


@pytest.mark.parametrize("table", ["tool.pytest", "tool.pytest.ini_options"])
@pytest.mark.parametrize("volume", ["2000000", "2e6", '"2,000,000"'])
def test_numeric_ini_keys_need_no_quotes_in_pyproject(suite, table, volume):
    (suite.path / "tox.ini").unlink()
    suite.pytester.makepyprojecttoml(f"""
        [{table}]
        rcti_volume = {volume}
        rcti_intensity = 7
        rcti_floor = 0.2
        rcti_fail_above = 0
        rcti_budget = 1.5
        rcti_carbon_tolerance = 0.05
        rcti_robustness_tolerance = 0
    """)
    suite.write("""
        def test_base(rcti): run(rcti, 10, 0.1); rcti.items = 1
        @pytest.mark.rcti(baseline="test_base")
        def test_robust(rcti): run(rcti, 20, 0.5); rcti.items = 1
    """)
    result = suite.run()
    result.assert_outcomes(passed=1, failed=1)  # By rcti_fail_above.
    assert (result.rows[0]["volume"], result.rows[0]["floor"]) == (2e6, 0.2)
    assert result.measured["test_base"]["setup"]["grams_per_kwh"] == 7


def test_output_path_is_unaffected_by_chdir(suite):
    suite.write("import os\ndef test_it(rcti, tmp_path): os.chdir(tmp_path); run(rcti, 1, 1)")
    suite.run("--rcti-markdown=new/directory/report.md")
    assert "test_it.py::test_it" in (suite.path / "new/directory/report.md").read_text("utf-8")


def test_disabled_plugin_measures_and_imports_nothing(suite):
    suite.pytester.makeini("[pytest]\nrcti_country = nowhere")
    suite.write("""
        import sys
        Meter.read = None

        @pytest.mark.rcti(baseline="test_base", fail_above=0)
        def test_robust(rcti, benchmark):
            assert rcti is benchmark
            run(rcti, 1, -1)

        def test_base(rcti):
            assert rcti.pedantic(lambda: 7) == 7
            assert not {"codecarbon", "psutil", "tabulate", "torch"} & sys.modules.keys()
            loaded = {name.partition(".")[2] for name in sys.modules if "pytest_rcti" in name}
            assert loaded == {"", "plugin", "options", "hookspecs", "fixture"}
    """)
    result = suite.pytester.runpytest_subprocess("-v", "--strict-markers")
    result.stdout.fnmatch_lines(["*test_robust PASSED*", "*test_base PASSED*"])
    result.stdout.no_fnmatch_line("*carbon*")
