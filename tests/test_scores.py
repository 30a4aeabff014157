from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from pytest_rcti import lower_is_better
from pytest_rcti.comparison.scores import read_accuracy, read_robustness
from pytest_rcti.errors import InputError


@pytest.mark.parametrize(
    "value",
    [0.5, np.float32(0.5), np.array(0.5), Fraction(1, 2), [True, False], np.array([0.25, 0.75])],
)
def test_score_of_each_type_is_read_as_its_mean(value):
    assert read_robustness(value)[None].score.value == 0.5
    assert read_robustness({0.1: value})["0.1"].score.value == 0.5


def test_tensor_score_is_read_as_its_mean():
    torch = pytest.importorskip("torch")
    for value in (torch.tensor(0.5, requires_grad=True), [torch.tensor(True), torch.tensor(False)]):
        assert read_robustness(value)[None].score.value == 0.5


@pytest.mark.parametrize(
    "value",
    [
        None,
        -0.1,
        np.nan,
        np.inf,
        "0.5",
        [],
        {},
        [1, np.nan],
        np.ones((2, 2)),
        {"a": None},
        1j,
        10**400,
    ],
)
def test_invalid_score_error_gives_the_remedy(value):
    with pytest.raises(InputError, match=r"set `rcti\.robustness`"):
        read_robustness(value)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([7, 3, 9, 0], "class labels"),
        (np.arange(10), "class labels"),
        ((0.31, 0.92), r"\(loss, accuracy\) tuple"),
        ([2.3, 0.1], r"\(loss, accuracy\) tuple"),
        ({"pgd": (0.31, 0.92, 0.99)}, "'pgd' is .* tuple"),
        (dict.fromkeys(range(1001), 1), "over 1000 names"),
    ],
)
def test_suspicious_score_error_gives_the_cause(value, cause):
    with pytest.raises(InputError, match=cause):
        read_robustness(value)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (pd.Series({"pgd": 0.25, "fgsm": 0.75}), {"pgd": 0.25, "fgsm": 0.75}),
        (pd.Series({0.1: 0.75, 0.3: 0.25}), {"0.1": 0.75, "0.3": 0.25}),
        (pd.Series({2: 0.75, 8: 0.25}), {"2": 0.75, "8": 0.25}),
        (pd.Series([0.25, 0.75]), {None: 0.5}),
        (pd.Series({"a.png": True, "b.png": False}), {None: 0.5}),
        (pd.Series({17: 1, 4: 0}), {None: 0.5}),
        (pd.DataFrame({"pgd": [True, False]}), {"pgd": 0.5}),
    ],
)
def test_pandas_labels_are_names_unless_they_number_examples(value, expected):
    actual = [(name, robustness.score.value) for name, robustness in read_robustness(value).items()]
    assert actual == list(expected.items())


def test_lower_is_better_wraps_one_score_or_all():
    scores = read_robustness({"a": lower_is_better([1, 0]), "b": 1})
    assert [robustness.score.lower_is_better for robustness in scores.values()] == [True, False]
    assert read_robustness(lower_is_better({"a": 1}))["a"].score.lower_is_better


def test_accuracy_must_be_a_fraction():
    assert read_accuracy([True, False]).score.value == 0.5
    with pytest.raises(InputError, match="looks like a percentage"):
        read_accuracy(98.2)
