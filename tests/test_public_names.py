"""The names that users type or store. Releases may add names, but never respell or remove one."""

import csv
import json
from importlib import import_module
from importlib.metadata import entry_points
from xml.etree import ElementTree

import pytest

VALUE_OPTIONS = """
    json markdown html csv save compare fail-above carbon-tolerance robustness-tolerance volume
    drift floor budget meter country intensity
"""
EXPORTS = {
    "pytest_rcti": "compare load lower_is_better measure",
    "pytest_rcti.fixture": "RctiFixture",
    "pytest_rcti.certify": """
        FastPrediction Gaussian Laplace Prediction Smoothed TiedAutoencoder cohen_predict
        fast_dp_predict normalize_columns parseval_step pixeldp_predict sequential_predict
    """,
}
REPORT_OPTIONS = "--format -o --output -v --verbose text markdown html json csv latex"
COMMAND_OPTIONS = {
    "show": REPORT_OPTIONS,
    "merge": REPORT_OPTIONS,
    "compare": f"""
        {REPORT_OPTIONS} --partial --fail-above --carbon-tolerance --robustness-tolerance
        --rcti-fail-above --rcti-carbon-tolerance --rcti-robustness-tolerance --drift --rcti-drift
    """,
    "meter": "--meter --rcti-meter",
}
SCORE_KEYS = "name value interval examples lower_is_better"
PROFILE_KEYS = """
    tests whole_joules whole_co2_grams score serving_joules items training_joules
    training_interval training_given accuracy
"""
# By the path to the object. A path passes through the last element of each list.
JSON_KEYS = {
    "": """
        format version kind measurements comparisons notes failures broken skipped_modules time
        commit complete
    """,
    "measurements": """
        test setup joules co2_grams joules_interval reason refused seconds rounds calls devices
        warm_up_joules
        params pooled training_joules training_given items accuracy accuracy_interval
        accuracy_examples scores limits notes failures
    """,
    "measurements setup": "meter measured method cpu gpus grid grams_per_kwh wait_policy",
    "measurements devices": "name joules measured",
    "measurements scores": SCORE_KEYS,
    "measurements limits": "fail_above min_robustness max_joules max_accuracy_drop",
    "comparisons": """
        test baseline score carbon_change robustness_change rcti eco_class reason refused in_doubt
        carbon_interval robustness_interval rcti_interval grams_per_point joules baseline_joules
        co2_grams baseline_co2_grams robustness baseline_robustness profile baseline_profile volume
        floor price serving_change_interval training_change_interval repeat_over in_turns
        why_not_in_turns drift machine_drift
    """,
    "comparisons profile": PROFILE_KEYS,
    "comparisons profile score": SCORE_KEYS,
    "comparisons profile accuracy": SCORE_KEYS,
    "comparisons baseline_profile": PROFILE_KEYS,
    "comparisons drift": """
        carbon_change carbon_interval undecided reference_robustness training_change
        training_interval reference_serving_joules reference_training_joules failed
        carbon_limit training_limit
    """,
}
CSV_COLUMNS = """
    test baseline score carbon_change robustness_change rcti eco_class reason in_doubt floor price
    grams_per_point robustness baseline_robustness joules baseline_joules co2_grams
    baseline_co2_grams volume repeat_over in_turns why_not_in_turns repeats lower_is_better
    carbon_change_low carbon_change_high robustness_change_low robustness_change_high rcti_low
    rcti_high serving_change_low serving_change_high training_change_low training_change_high
"""
# Each also has a column with the prefix `baseline_`.
CSV_SIDE_COLUMNS = """
    whole_joules whole_co2_grams serving_joules items training_joules training_given
    training_joules_low training_joules_high robustness_low robustness_high accuracy accuracy_low
    accuracy_high
"""
JUNIT_PROPERTIES = """
    rcti_joules rcti_co2_grams rcti_seconds rcti_training_joules rcti_items rcti_accuracy
    rcti_meter rcti_measured rcti_baseline rcti_robustness[pgd] rcti_carbon_change[pgd]
    rcti_robustness_change[pgd] rcti_rcti[pgd] rcti_eco_class[pgd]
"""
STUDY = """
    @pytest.mark.rcti(
        baseline="test_it", params={"defence": 0}, repeat_over="seed", interleave=False,
        fail_above=99, min_robustness=0.1, max_joules=99, max_accuracy_drop=0.5,
    )
    @pytest.mark.parametrize("seed", [0, 1])
    @pytest.mark.parametrize("defence", [0, 1])
    def test_it(rcti, defence, seed):
        run(rcti, 10 + 10 * defence, {"pgd": 0.5 + 0.25 * defence})
        rcti.training, rcti.items, rcti.accuracy = 100, 10, 0.9
"""


def assert_contains_names(actual_names, expected_names):
    assert set(expected_names.split()) - set(actual_names) == set()


@pytest.fixture
def study(suite):
    """A suite that used every marker keyword, and wrote every kind of file."""
    suite.write(STUDY)
    suite.run("--rcti-save=ref.json").assert_outcomes(passed=4)
    result = suite.run("--rcti-compare=ref.json", "--rcti-csv=run.csv", "--junitxml=junit.xml")
    result.assert_outcomes(passed=4)
    return suite


def test_flags_and_ini_keys_keep_their_names(suite):
    names = VALUE_OPTIONS.split()
    config = suite.pytester.parseconfig(
        "--rcti-report", *(f"--rcti-{name}={name}" for name in names)
    )
    assert config.getoption("--rcti-report") is True
    for name in names:
        assert config.getoption(f"--rcti-{name}") == name
        assert config.getini(f"rcti_{name.replace('-', '_')}") == ""


@pytest.mark.parametrize("module_name", EXPORTS)
def test_modules_keep_their_exports(module_name):
    if module_name.endswith("certify"):
        pytest.importorskip("torch")
    module = import_module(module_name)
    for name in EXPORTS[module_name].split():
        assert callable(getattr(module, name))


@pytest.mark.parametrize("command", COMMAND_OPTIONS)
def test_commands_keep_their_options(command, capsys):
    (script,) = entry_points(group="console_scripts", name="pytest-rcti")
    with pytest.raises(SystemExit):
        script.load()([command, "--help"])
    words = capsys.readouterr().out.translate(str.maketrans("{},[]", "     ")).split()
    assert_contains_names(words, COMMAND_OPTIONS[command])


def test_json_keeps_its_keys(study):
    content = json.loads((study.path / "run.json").read_bytes())
    for path, expected_keys in JSON_KEYS.items():
        node = content
        for key in path.split():
            node = node[key][-1] if isinstance(node[key], list) else node[key]
        assert_contains_names(node, expected_keys)


def test_csv_keeps_its_columns(study):
    columns = next(csv.reader((study.path / "run.csv").read_text("utf-8").splitlines()))
    baseline_columns = " ".join(f"baseline_{name}" for name in CSV_SIDE_COLUMNS.split())
    assert_contains_names(columns, f"{CSV_COLUMNS} {CSV_SIDE_COLUMNS} {baseline_columns} defence")


def test_junit_keeps_its_properties(study):
    properties = ElementTree.parse(study.path / "junit.xml").iter("property")
    assert_contains_names([element.get("name") for element in properties], JUNIT_PROPERTIES)
