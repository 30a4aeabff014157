import pytest

CHAIN = """
    @pytest.mark.rcti(baseline="test_b")
    def test_c(rcti): run(rcti, 40, 3); assert not Meter.__dict__.get("fail")
    def test_other(): pass
    @pytest.mark.rcti(baseline="test_a")
    def test_b(rcti): run(rcti, 20, 2)
    def test_a(rcti): run(rcti, 10, 1)
"""


def test_chained_baselines_run_first(suite):
    suite.write(CHAIN)
    result = suite.run("-v")
    result.stdout.fnmatch_lines([f"*::test_{name} PASSED*" for name in ("a", "b", "c", "other")])
    assert [row["carbon_change"] for row in result.rows] == [1, 1]


@pytest.mark.parametrize(
    "selection",
    [["-k", "test_c"], ["test_it.py::test_c"], ["--lf"], ["--deselect=test_it.py::test_a"]],
)
def test_deselected_baselines_are_reselected(suite, selection):
    suite.write(CHAIN + "    Meter.fail = True")
    suite.run()
    suite.write(CHAIN)
    result = suite.run(*selection)
    assert [row["eco_class"] for row in result.rows] == ["eco-neutral", "eco-costly"]
    assert "also running test_it.py::test_a, needed as a baseline" in result.text
    assert result.parseoutcomes().get("deselected", 0) <= 1


def test_reselected_baseline_is_visible_to_other_plugins(suite):
    suite.write(CHAIN)
    with (suite.path / "conftest.py").open("a") as file:
        file.write("\ndef pytest_collection_modifyitems(items):\n")
        file.write("    [item.add_marker('skip') for item in items if item.name == 'test_a']")
    assert suite.run("test_it.py::test_b").rows[0]["reason"] == "the baseline was skipped"


def test_parameters_pair_by_value_and_params_pins_the_rest(suite):
    suite.write("""
        @pytest.mark.parametrize("size", [1, 2], ids=["small", "large"])
        @pytest.mark.parametrize("seed", [7, 8])
        def test_base(rcti, size, seed): run(rcti, 10, 1)

        @pytest.mark.rcti(baseline="test_base", params={"seed": 8})
        @pytest.mark.parametrize(("eps", "size"), [(0.1, 2), (0.2, 1)])
        def test_robust(rcti, size, eps): run(rcti, 10, 1)

        @pytest.mark.rcti(baseline="test_sweep", params={"defence": None}, min_robustness=1)
        @pytest.mark.parametrize("defence", ["pgd", None])
        def test_sweep(rcti, defence): run(rcti, 10, bool(defence))
    """)
    result = suite.run()
    assert result.ret == 0
    assert result.pairs == {
        "test_robust[0.1-2]": "test_base[8-large]",
        "test_robust[0.2-1]": "test_base[8-small]",
        "test_sweep[pgd]": "test_sweep[None]",
    }


def test_unhashable_and_indirect_parameters_pair_by_value(suite):
    suite.write("""
        import dataclasses, numpy as np

        @dataclasses.dataclass
        class Config:
            weights: object

        models = [object(), object()]

        def create_values():
            sparse = np.zeros(1000); sparse[501] = 1
            return [np.zeros(1000), sparse, np.eye(2), {"a": [np.ones(2)]}, Config(np.ones(3)),
                    float("nan"), 1, True, bytearray(1), *models]

        @pytest.fixture
        def data(request): return request.param

        @pytest.mark.parametrize("data", create_values(), ids=range(11), indirect=True)
        def test_base(rcti, data): run(rcti, 10, 1)

        @pytest.mark.rcti(baseline="test_base")
        @pytest.mark.parametrize("data", create_values(), ids=range(11), indirect=True)
        def test_robust(rcti, data): run(rcti, 10, 1)
    """)
    assert suite.run().pairs == {f"test_robust[{i}]": f"test_base[{i}]" for i in range(11)}


def test_baseline_lookup_searches_class_before_module(suite):
    suite.write("""
        def test_base(rcti): run(rcti, 10, 1)
        class TestParent:
            @pytest.mark.rcti(baseline="test_base")
            def test_robust(self, rcti): run(rcti, 10, 1)
        class TestChild(TestParent):
            def test_base(self, rcti): run(rcti, 10, 1)
    """)
    assert suite.run("test_it.py::TestParent", "test_it.py::TestChild::test_robust").pairs == {
        "TestParent::test_robust": "test_base",
        "TestChild::test_robust": "TestChild::test_base",
    }


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ("baseline='test_bsae'", "Candidates: test_base"),
        ("baseline='test_plain'", "no baseline 'test_plain' that uses"),
        ("baseline='test_base'", "Candidates: test_it.py::test_base[1], test_it.py::test_base[2]"),
        ("baseline='test_base', params={'n': 3}", "no parametrization of test_base has the same n"),
        ("baseline='test_base', params={'m': 1}", "no parameter 'm'. Its parameters: n"),
        ("baseline='test_robust'", "cycle: test_it.py::test_robust -> test_it.py::test_robust"),
        ("baseline='test_loop'", "test_it.py::test_loop -> test_it.py::test_robust"),
        ("'test_base'", "keywords only"),
        ("", "needs a baseline"),
        ("fail_above=2", "needs a baseline"),
        ("baseline=test_base", "name in quotes"),
        ("baseline='test_base', params=[1]", "params must map"),
        ("baseline='test_base', fail_abov=1", "no keyword 'fail_abov'"),
        ("baseline='test_base', fail_above='2'", "fail_above must be a finite number"),
        ("baseline='test_base', interleave='no'", "True, False or \"in-process\", not 'no'"),
        ("baseline='test_base', interleave=1", 'True, False or "in-process", not 1'),
        ("interleave='in-process'", 'interleave="in-process" needs a baseline'),
        ("interleave=True", "needs a baseline"),
        ("max_joules=1, repeat_over='n'", "needs a baseline"),
        (
            "baseline='test_base', params={'n': 1}, repeat_over='seed'",
            "not a parameter of this test",
        ),
        ("baseline='test_base', max_accuracy_drop=2", "for 2 points, write 0.02"),
        ("baseline='test_base', min_robustness={'a': '1'}", "min_robustness['a'] must be"),
        ("baseline='test_none.py::test_base'", "'test_none.py' does not exist"),
        ("baseline='exact.py::test_base'", "pytest does not collect the baseline's file"),
        ("max_joules=float('nan')", "max_joules must be a finite number"),
    ],
)
def test_invalid_marker_is_usage_error_before_any_test_runs(suite, marker, message):
    suite.write(f"""
        def test_plain(): open("ran", "w").close()
        @pytest.mark.parametrize("n", [1, 2])
        def test_base(rcti, n): pass
        @pytest.mark.rcti({marker})
        def test_robust(rcti): pass
        @pytest.mark.rcti(baseline="test_robust")
        def test_loop(rcti): pass
    """)
    result = suite.run()
    assert result.ret == 4
    assert message in result.text
    assert not (suite.path / "ran").exists()


def test_marker_without_fixture_is_rejected(suite):
    suite.write("@pytest.mark.rcti(max_joules=1)\ndef test_it(): pass")
    assert "no `rcti` or `benchmark` argument" in suite.run().text
