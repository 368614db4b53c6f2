"""Every kind of model gives its training library's answers, on and beside every threshold."""

import numpy as np
import pytest

import filbert
from filbert.readers import export_model, read_model
from qa.support.cases import CASES, check_answers, check_shap, trained
from qa.support.models import handed_over

ENGINES = ["numpy", "cpu"]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", CASES)
def test_answers_and_shap_values(name, engine):
    case = trained(name)
    forest = filbert.load(case.source, engine)
    check_answers(forest, case)
    if case.shap:
        check_shap(forest, case)


@pytest.mark.parametrize("name", CASES)
def test_export_answers_as_the_estimator(name, tmp_path):
    case = trained(name)
    model = handed_over(read_model(export_model(case.source, tmp_path).path))
    check_answers(filbert.Forest(model, "numpy"), case, [np.float64])
