import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_rcti.measurement.items import adjust_to_item_count

from ..helpers import LONG_BUDGET_ARGS, QUICK_ARGS

# The defence returns shorter outputs, and each of its tokens costs twice as much.
GENERATION = """
import random, time

def generate(rng, max_length, joules_per_token):
    tokens = [0] * rng.randint(0, max_length)
    time.sleep(0.0005)
    consume_energy(1e-9 + joules_per_token * len(tokens))
    return tokens

@pytest.mark.rcti(baseline="test_generate", params={{"max_length": 40}}, interleave={mode!r})
@pytest.mark.parametrize("max_length", [40, 10])
def test_generate(rcti, max_length):
    rcti.items = {counter}
    rcti(generate, random.Random(max_length), max_length, 1 if max_length == 40 else 2)
    rcti.robustness = 0.5
"""


@pytest.mark.parametrize("mode", [True, "in-process", False])
@pytest.mark.parametrize("counter", ["len", "lambda tokens: consume_energy(1000) or len(tokens)"])
def test_energy_per_item_is_total_energy_over_total_items(suite, mode, counter):
    suite.write(GENERATION.format(mode=mode, counter=counter))
    result = suite.run(*LONG_BUDGET_ARGS, "--benchmark-min-rounds=20")
    [comparison] = result.rows
    if mode is not True:  # Not every system has snapshots.
        assert comparison["in_turns"] == bool(mode)
    assert comparison["baseline_profile"]["serving_joules"] == pytest.approx(1)
    assert comparison["profile"]["serving_joules"] == pytest.approx(2)
    # The lengths explain all of the variation between calls.
    assert comparison["carbon_interval"] == pytest.approx([1, 1], abs=1e-6)


@pytest.mark.parametrize(("iterations", "call_count"), [(1, 4), (3, 13)])
def test_counting_adds_no_call_and_returns_the_result(suite, iterations, call_count):
    suite.write(f"""
        def test_it(rcti):
            calls = []
            def target():
                consume_energy(1)
                calls.append(None)
                return list(calls)
            rcti.items = len
            assert len(rcti.pedantic(target, rounds=4, iterations={iterations})) == {call_count}
    """)
    result = suite.run()
    assert result.ret == 0
    assert result.measured["test_it"]["items"] == (4 * iterations + 1) / 2


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("rcti.items = len(rcti(generate))", "Set `rcti.items = len` before the metered call"),
        ("rcti.items = len(rcti.pedantic(generate, rounds=3))", "lengths vary from 1 to 3"),
        ("rcti(generate); rcti.items = len", "must be set before the metered call"),
        ("rcti.items = len; rcti(generate); rcti.items = 3", "set it once"),
        ("rcti.items = len; rcti(consume_energy, 1)", "rcti.items raised TypeError"),
        ("rcti.items = lambda _: pytest.skip(); rcti(generate)", "rcti.items raised Skipped"),
        ("rcti.items = lambda _: -1; rcti(generate)", "rcti.items returned -1"),
        ("rcti.items = lambda _: float('nan'); rcti(generate)", "rcti.items returned nan"),
        ("rcti.items = lambda _: 0; rcti(generate)", "counted 0 items in every call"),
        ("rcti.items = 1; rcti(generate)", None),
        ("rcti(generate); rcti.items = 0.5", None),
        ("rcti.items = len(rcti(lambda: consume_energy(1) or [1, 2]))", None),
    ],
)
def test_item_count_is_validated(suite, body, message):
    suite.write(f"""
        from itertools import cycle
        LENGTHS = cycle([1, 2, 3])

        def generate():
            consume_energy(1)
            return [0] * next(LENGTHS)

        def test_it(rcti):
            {body}
    """)
    result = suite.run(*QUICK_ARGS)
    assert result.ret == bool(message)
    assert (message or "1 passed") in result.text


def test_callable_is_not_called_without_metering(suite):
    suite.write("def test_it(rcti): rcti.items = lambda _: 1 / 0; rcti(list)")
    assert suite.pytester.runpytest(*QUICK_ARGS).ret == 0
    assert suite.run("--benchmark-disable").ret == 0


@given(st.lists(st.tuples(st.floats(0.01, 100), st.integers(0, 50)), min_size=1))
def test_adjusted_mean_is_the_ratio_of_sums(windows):
    joules, items = zip(*windows, (1, 1), strict=True)
    adjusted = adjust_to_item_count(joules, items, reference_items=7)
    assert min(adjusted) > 0
    assert sum(adjusted) / len(adjusted) == pytest.approx(7 * sum(joules) / sum(items))
