"""Every test in the reference must be compared, unless the user deselected it."""

import json
import shlex

import pytest

COMPARE, SAVE = "--rcti-compare=ref.json", "--rcti-save=ref.json"
MARKER = '@pytest.mark.rcti(baseline="test_base")\n'
PAIR = f"""
def test_base(benchmark): run(benchmark, 10, dict(weak=0.5, strong=0.3))
{MARKER}def test_robust(benchmark): run(benchmark, 20, dict(weak=0.9, strong=0.7))
"""


@pytest.fixture(autouse=True)
def save_reference(suite):
    suite.write(PAIR)
    suite.write(PAIR, name="test_two")
    assert suite.run(SAVE).ret == 0


def count_reference_tests(suite):
    return len(json.loads((suite.path / "ref.json").read_text())["measurements"])


@pytest.mark.parametrize(
    ("source", "message", "expected_count"),
    [
        (None, "deleted or renamed: test_two.py::test_base, test_two.py::test_robust", 2),
        ("", "deleted or renamed: test_two.py::test_base", 2),
        (PAIR.replace("test_robust", "test_new"), "renamed: test_two.py::test_robust", 4),
        (PAIR.replace(MARKER, ""), "no longer measured", 2),
        (PAIR.replace(MARKER, "").replace("benchmark", "rcti"), "marker was removed", 4),
        (PAIR.replace(", strong=0.7", ""), "strong is in the reference, and is no longer set", 4),
    ],
    ids=["file", "pair", "renamed", "marker", "marker of rcti", "score"],
)
def test_deleted_test_fails_until_update_command_runs(suite, source, message, expected_count):
    if source is None:
        (suite.path / "test_two.py").unlink()
    else:
        suite.write(source, name="test_two")
    result = suite.run(COMPARE)
    assert result.ret == 1
    assert message in result.text
    command = next(line for line in result.outlines if line.startswith("to accept this"))
    update_result = suite.pytester.runpytest(*shlex.split(command.partition("run: pytest")[2]))
    update_result.stdout.fnmatch_lines(["dropped from the reference: test_two.py::test_robust*"])
    assert (count_reference_tests(suite), suite.run(COMPARE).ret) == (expected_count, 0)


@pytest.mark.parametrize(
    ("source", "conftest", "message"),
    [
        (PAIR.replace(MARKER, f"{MARKER}@pytest.mark.skip\n"), "", "a skipped test passes no gate"),
        (f"pytest.importorskip('nothing_of_this_name'){PAIR}", "", "with their whole module"),
        (PAIR.replace(MARKER, "@pytest.mark.skip\n"), "", "test_two.py::test_robust"),
        (PAIR, "collect_ignore = ['test_two.py']", "hidden from collection"),
        (
            PAIR,
            "def pytest_collection_modifyitems(config, items):\n"
            "    config.hook.pytest_deselected(items=items[2:]); del items[2:]",
            "hidden from collection",
        ),
    ],
    ids=["test", "module", "unmarked", "ignored", "deselected"],
)
def test_unexecuted_test_fails_gate_and_stays_in_reference(suite, source, conftest, message):
    suite.write(source, name="test_two")
    with (suite.path / "conftest.py").open("a") as file:
        file.write(f"\n{conftest}")
    result = suite.run(COMPARE)
    assert result.ret == 1
    assert message in result.text
    assert suite.run(SAVE).ret == 0
    assert "test_two.py::test_robust" in (suite.path / "ref.json").read_text()
    assert suite.run(COMPARE, "--deselect=test_two.py").ret == 0


@pytest.mark.parametrize(
    "flags",
    [
        ["test_it.py"],
        ["test_it.py::test_robust"],
        ["-k", "test_it.py"],
        ["-m", "not skipif"],
        ["--ignore=test_two.py"],
        ["--ignore-glob=*two*"],
        ["--lf"],
    ],
)
def test_deliberately_deselected_tests_pass_gate(suite, flags):
    suite.write(f"pytestmark = pytest.mark.skipif(False, reason=''){PAIR}", name="test_two")
    suite.write(PAIR.replace("20,", "99,"))
    assert suite.run(COMPARE).ret == 1
    suite.write(PAIR)
    result = suite.run(COMPARE, *flags, SAVE)
    assert (result.ret, len(result.rows), count_reference_tests(suite)) == (0, 2, 4)


def test_deleted_testpaths_entry_counts_as_deleted_test(suite):
    suite.pytester.makeini("[pytest]\ntestpaths = test_it.py test_two.py")
    (suite.path / "test_two.py").unlink()
    assert "deleted or renamed: test_two.py" in suite.run(COMPARE).text


DESELECT = "config.hook.pytest_deselected(items=items[2:]); del items[2:]"
NO_OP = "pass"
HOOKS = {
    "plain": "def pytest_collection_modifyitems(config, items): {0}",
    "trylast": "@pytest.hookimpl(trylast=True)\n"
    "def pytest_collection_modifyitems(config, items): {0}",
    "before yield": "@pytest.hookimpl(wrapper=True)\n"
    "def pytest_collection_modifyitems(config, items): {0}; return (yield)",
    "after yield": "@pytest.hookimpl(hookwrapper=True)\n"
    "def pytest_collection_modifyitems(config, items): yield; {0}",
}


@pytest.mark.parametrize("hook", HOOKS.values(), ids=HOOKS)
@pytest.mark.parametrize(
    ("plugin_body", "conftest_body", "exit_code"),
    [(DESELECT, NO_OP, 0), (NO_OP, DESELECT, 1)],
    ids=["plugin", "conftest"],
)
def test_deselection_is_deliberate_in_plugin_but_not_in_conftest(
    suite, hook, plugin_body, conftest_body, exit_code
):
    suite.pytester.syspathinsert()
    suite.pytester.makepyfile(sharding=f"import pytest\n{hook.format(plugin_body)}")
    with (suite.path / "conftest.py").open("a") as file:
        file.write(f"\nimport pytest\n{hook.format(conftest_body)}")
    result = suite.run(COMPARE, "-p", "sharding")
    result.assert_outcomes(passed=2, deselected=2)
    assert result.ret == exit_code
