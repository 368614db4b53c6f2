"""The kernels give the training libraries' own answers."""

import pytest

import filbert
from qa.support.cases import CASES, check_answers, check_shap, trained


@pytest.mark.parametrize("name", CASES)
def test_answers_and_shap_values(cupy, name):
    case = trained(name)
    forest = filbert.load(case.source, "gpu")
    check_answers(forest, case)
    if case.shap:
        check_shap(forest, case)
