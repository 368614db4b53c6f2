"""The isolated host gives what the default one does."""

import numpy as np
import pytest
from numpy.testing import assert_equal

import filbert
from qa.support.loans import records_of, trained_pipeline
from qa.support.models import ROWS, write_model
from tests.backend import fake_python_backend
from tests.backend.fake_python_backend import Isolated
from tests.backend.fake_triton import Request, Served, TritonModelException
from tests.backend.test_records import RECORD, TABLE, in_columns, in_records
from tests.backend.test_requests import EXTRAS


def assert_hosts_agree(folder, requests_for, n_refused):
    native, isolated = Served(folder), Isolated(folder)
    requests = requests_for(native)
    ours, theirs = (
        [(each.error and tuple(each.error), each.outputs) for each in host.execute(*requests)]
        for host in (native, isolated)
    )
    assert_equal(theirs, ours)
    assert sum(error is not None for error, _ in ours) == n_refused
    assert isolated.final_metrics() == pytest.approx(native.final_metrics())


@pytest.mark.parametrize("text", ["", EXTRAS])
def test_matrices(tmp_path, text):
    requests = [Request(ROWS[:3]), Request(ROWS[:2, :4]), Request(ROWS[3:9], "output__0")]
    assert_hosts_agree(write_model(tmp_path, "multiclass", text), lambda _: requests, 1)


def test_records(tmp_path):
    def requests_for(served):
        unseen = in_records(RECORD | {"job": "poet", "income": None}, outputs=["reason_names"])
        return [in_records(*records_of(TABLE)), in_records({"incme": 1}), in_columns(served, TABLE), unseen]

    assert_hosts_agree(filbert.add(trained_pipeline(), tmp_path, name="loans", reasons=2).parent, requests_for, 1)


def test_a_stub_that_garbles_arrays_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(fake_python_backend.Tensor, "as_numpy", lambda self: np.zeros_like(self.array))
    with pytest.raises(TritonModelException, match="garbles tensors under NumPy"):
        Isolated(write_model(tmp_path, "binary"))
