"""Targets that skip their work, and warm-ups that only look like them."""

import pytest

from ..helpers import LONG_BUDGET_ARGS

PAIR = """
    import concurrent.futures, functools, io, time
    def work(steps=400_000): return sum(i * i for i in range(steps))
    def generate(): yield work()
    async def predict_later(): pass
    async def stream(): yield

    class LazyModel:
        index = None
        def predict(self, joules=1):
            consume_energy(joules if self.index else 300)
            self.index = True

    model = LazyModel()

    def test_base(rcti): {baseline}; rcti.robustness = 0.5
    @pytest.mark.rcti(baseline="test_base")
    def test_robust(rcti): {robust}; rcti.robustness = 0.6
"""


def run_with_real_meter(suite, robust, *flags, baseline="rcti(work, 20_000)"):
    suite.use_real_meter()
    suite.write(PAIR.format(baseline=baseline, robust=robust))
    return suite.run("--benchmark-max-time=0.05", "--rcti-meter=cpu-time", *flags)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("rcti(generate)", "a lazy generator"),
        ("rcti(lambda: (1, map(work, [9])))", "a lazy map"),
        ("rcti.pedantic(concurrent.futures.Future)", "a lazy Future"),
        ("rcti(predict_later)", "the target is async"),
        ("rcti.pedantic(lambda: predict_later())", "the target is async"),
        ("rcti.pedantic(lambda: stream())", "the target is async"),
        ("rcti(functools.cache(work))", "a cached function"),
        ("f = functools.cache(work); f(9); rcti(functools.partial(f, 9))", "a cached function"),
        ("rcti.pedantic(functools.cache(work), rounds=2)", "a cached function"),
        ("rcti(sum, iter(range(9)))", "exhausts an iterator argument"),
        ("rcti(list, generate())", "exhausts an iterator argument"),
        ("rcti.pedantic(sum, (iter([1]),), iterations=2)", "exhausts an iterator argument"),
    ],
)
def test_direct_evidence_of_skipped_work_fails_the_test(suite, body, cause):
    result = run_with_real_meter(suite, body)
    result.assert_outcomes(passed=1, failed=1)
    assert cause in result.text
    assert result.rows[0]["eco_class"] is None


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("f = functools.cache(work); rcti.pedantic(lambda: f(), rounds=5)", "an empty"),
        ("f = functools.cache(work); f(); rcti(lambda: f())", "as much as an empty one"),
        ("sizes = iter([400_000]); rcti(lambda: [work(n) for n in sizes])", "an empty call"),
        ("rcti(time.sleep, 0.05)", "a server that pytest did not start"),
    ],
)
def test_indirect_evidence_of_skipped_work_gives_no_class(suite, body, cause):
    result = run_with_real_meter(suite, body)
    assert (result.ret, result.rows[0]["eco_class"]) == (0, None)
    assert cause in result.rows[0]["reason"]


@pytest.mark.parametrize(
    "body",
    [
        "rcti(lambda: consume_energy(1) or iter([1, 2]))",
        "rcti(lambda: consume_energy(1) or io.StringIO())",
        "rcti(lambda: consume_energy(1) or range(3))",
        "rcti.pedantic(functools.cache(consume_energy), (1,))",
        "f = functools.cache(consume_energy); rcti.pedantic(f, (1,), {}, f.cache_clear, rounds=3)",
        "rcti.pedantic(lambda sizes: consume_energy(sum(sizes)), (iter([1]),))",
        "rcti(lambda sizes: consume_energy(next(sizes)), iter(lambda: 1, 0))",
        "rcti(lambda sizes: consume_energy(1), iter([]))",
    ],
)
def test_target_that_does_its_work_is_accepted(suite, body):
    suite.write(PAIR.format(baseline="rcti(consume_energy, 1)", robust=body))
    assert suite.run(*LONG_BUDGET_ARGS).rows[0]["eco_class"] == "eco-ideal"


@pytest.mark.parametrize(
    ("baseline_joules", "body", "flags", "has_class"),
    [
        (10, "rcti(model.predict)", [], False),
        (10, "rcti.pedantic(model.predict, rounds=3)", [], False),
        (10, "rcti(model.predict)", ["--benchmark-warmup=on"], True),
        (10, "rcti.pedantic(model.predict, rounds=3, warmup_rounds=1)", [], True),
        (10, "model.predict(); rcti(model.predict)", [], True),
        (1, "rcti(model.predict)", [], True),
        (1, "rcti(model.predict, 2)", [], True),
        (1000, "rcti(model.predict)", [], True),
    ],
)
def test_first_call_removes_class_only_if_it_decides_the_saving(
    suite, baseline_joules, body, flags, has_class
):
    suite.write(PAIR.format(baseline=f"rcti(consume_energy, {baseline_joules})", robust=body))
    result = suite.run(*LONG_BUDGET_ARGS, *flags)
    assert (result.ret, bool(result.rows[0]["eco_class"])) == (0, has_class)
    if not has_class:
        assert "first call took 300 J and later ones 1 J" in result.text
        assert "If that is a warm-up" in result.text
        assert "If later calls skip work" in result.text
        assert suite.run(*LONG_BUDGET_ARGS, "--rcti-fail-above=9").ret == 1


def test_warm_up_is_excluded_and_its_cost_is_in_the_detail(suite):
    suite.write(PAIR.format(baseline="rcti(model.predict)", robust="rcti(consume_energy, 2)"))
    result = suite.run(*LONG_BUDGET_ARGS, "-v")
    baseline = result.measured["test_base"]
    assert (baseline["joules"], baseline["warm_up_joules"]) == (1, 300)
    assert result.rows[0]["carbon_change"] == 1
    assert "300 J" in result.text


def test_cached_target_in_no_pair_and_under_no_gate_gets_a_note(suite):
    result = run_with_real_meter(
        suite, "pass", "-ktest_base", baseline="rcti(functools.cache(work))"
    )
    assert result.ret == 0
    assert "a cached function" in result.measured["test_base"]["notes"][0]
