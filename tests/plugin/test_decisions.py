import csv
import json
from importlib.util import find_spec

import pytest

from pytest_rcti import load
from pytest_rcti.cli import main

from ..helpers import read_code_blocks

STUDY = """
COSTS = {"none": (10, 1, 0.05), "trained": (5000, 1, 0.9), "smoothed": (10, 5, 0.9)}

@pytest.mark.rcti(baseline="test_defence", params={"name": "none"})
@pytest.mark.parametrize("name", COSTS)
def test_defence(rcti, name):
    rcti.training, joules, score = COSTS[name]
    rcti.items, rcti.accuracy = 10, 0.9
    run(rcti, [joules * 0.99, joules, joules * 1.01], {"pgd": score, "fgsm": 0.9})
"""


def test_show_equals_a_live_run_with_the_same_options(suite):
    suite.write(STUDY)
    suite.run()
    (suite.path / "run.json").rename("saved.json")
    options = ["volume=500", "country=europe-west1", "floor=0.2", "pue=1.3", "require=pgd>=0.8"]
    live = suite.run(*(f"--rcti-{option}" for option in options))
    assert main(["show", "saved.json", "-o", "new.json", *(f"--{text}" for text in options)]) == 0
    shown = json.loads((suite.path / "new.json").read_text())
    for key in ("comparisons", "recommendations", "requirements"):
        assert shown[key] == live.json[key]
    for measurements in zip(shown["measurements"], live.json["measurements"], strict=True):
        assert len({repr((record["setup"], record["co2_grams"])) for record in measurements}) == 1
    assert live.ret == 0
    assert "smoothed below 12,500 items; trained above 12,500 items" in live.text
    [recommendation] = load("saved.json", volume=20_000.125, require="pgd>=0.8").recommendations
    assert recommendation.test.endswith("[trained]")


def test_unknown_score_is_a_usage_error_that_keeps_the_run(suite, capsys):
    suite.write(STUDY)
    result = suite.run("--rcti-require=pdg>=0.8")
    assert result.ret == 4
    assert "The valid names are: pgd, fgsm, accuracy" in result.text
    assert main(["show", "run.json", "--require=pgd>=0.8"]) == 0
    assert main(["show", "run.json", "--require=pgd>0.8"]) == 4
    assert "pgd, fgsm, accuracy" in capsys.readouterr().err


@pytest.mark.parametrize("option", ["require=pgd", "pue=0.9", "pue=120", "embodied=-1"])
def test_invalid_option_stops_the_run_before_any_test(suite, option):
    suite.write(STUDY)
    result = suite.run(f"--rcti-{option}")
    assert (result.ret, "passed" in result.text) == (4, False)
    assert f"--rcti-{option.partition('=')[0]} takes" in result.text


def test_flag_replaces_the_requirements_of_the_ini_file(suite):
    suite.write(STUDY)
    suite.pytester.makeini("[pytest]\nrcti_require =\n  pgd>=0.95\n  accuracy>=0.5")
    result = suite.run()
    assert (result.ret, result.json["recommendations"][0]["test"]) == (0, None)
    assert suite.run("--rcti-require=pgd>=0.9").json["recommendations"][0]["test"]


def test_csv_has_meter_grid_and_time(suite):
    suite.write(STUDY)
    result = suite.run("--rcti-csv=run.csv", "--rcti-country=FR", "--rcti-pue=1.2")
    row = next(csv.DictReader((suite.path / "run.csv").read_text().splitlines()))
    values = [row[key] for key in ("meter", "measured", "grid", "pue", "time")]
    assert values == ["exact", "True", "France (FRA)", "1.2", result.json["time"]]
    assert row["commit"] == (result.json["commit"] or "")


def test_guardrail_that_rejects_every_input_fails_the_gate(suite):
    suite.write("""
        def test_base(rcti): run(rcti, 10, 0.0); rcti.accuracy = 1.0
        @pytest.mark.rcti(baseline="test_base")
        def test_robust(rcti): run(rcti, 1, 1.0); rcti.accuracy = 0.0
    """)
    assert suite.run().ret == 0
    result = suite.run("--rcti-fail-above=1")
    assert result.ret == 1
    assert "accuracy is 0, less than half of the baseline's 1" in result.text


def test_crashed_baseline_is_one_failure_with_its_cause(suite, capsys):
    suite.write(STUDY)
    suite.run("--rcti-save=reference.json")
    suite.write(f"{STUDY}    if name == 'none': raise OSError('no checkpoint')")
    result = suite.run("--rcti-compare=reference.json")
    result.assert_outcomes(failed=1, passed=2)
    [failure] = result.json["failures"]
    assert "[none] failed (OSError: no checkpoint), so 2 pairs were not compared" in failure
    capsys.readouterr()
    assert main(["compare", "run.json", "reference.json"]) == 1
    for text in (result.text, capsys.readouterr().out):
        assert (text.count("FAILED gate"), "to accept" in text) == (1, False)


def test_expected_failure_of_a_baseline_still_fails_a_gated_run(suite):
    suite.write("""
        @pytest.mark.xfail
        def test_base(rcti): raise OSError
        @pytest.mark.rcti(baseline="test_base", fail_above=5)
        def test_robust(rcti): run(rcti, 1, 1.0)
    """)
    assert suite.run().ret == 1


def test_merge_rejects_runs_of_different_commits(suite, capsys):
    suite.write(STUDY)
    content = suite.run().json
    for commit in "ab":
        (suite.path / f"{commit}.json").write_text(json.dumps(content | {"commit": commit * 40}))
    assert main(["merge", "a.json", "a.json", "-o", "same.json"]) == 0
    assert main(["merge", "a.json", "b.json", "-o", "mixed.json"]) == 4
    assert f"different commits ({'a' * 40}, {'b' * 40})" in capsys.readouterr().err
    assert not (suite.path / "mixed.json").exists()


# A conftest creates it, so that only the subprocess imports these libraries.
TINY_MODEL = """
import pytest

@pytest.fixture(scope="session", autouse=True)
def tiny_model():
    import torch, transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    vocabulary = {word: index for index, word in enumerate(["<unk>", ".", "the", "a", "to"])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained("model")
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=5, n_embd=8, n_layer=1, n_head=1, bos_token_id=1, eos_token_id=1
    )
    transformers.GPT2LMHeadModel(config).save_pretrained("model")
"""


@pytest.mark.skipif(
    not all(map(find_spec, ("torch", "transformers"))), reason="needs torch and transformers"
)
def test_guardrail_recipe_runs_on_a_tiny_model(suite, monkeypatch):
    recipe = read_code_blocks("docs/decisions.md", "python")[-1]
    suite.pytester.makeconftest(TINY_MODEL)
    suite.write(recipe.replace("distilbert/distilgpt2", "model"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    options = "--benchmark-max-time=0.05", "--rcti-budget=0.2", "--rcti-require=blocked>=0.5"
    result = suite.run(*options, subprocess=True)
    result.assert_outcomes(passed=6)
    assert result.measured["test_guardrail[request-none]"]["items"] == 1
    assert 1 < result.measured["test_guardrail[token-none]"]["items"] <= 12
    assert result.pairs["test_guardrail[token-perplexity]"] == "test_guardrail[token-none]"
    assert result.measured["test_guardrail[token-keywords]"]["scores"][0]["value"] == 0.5
