"""GPU instances: the real engine on the host shim for CuPy, driven by a stand-in for the server.

The isolated host is given the shim's arrays. The native one is given host memory, and told that it is a card's.
"""

import os
import sys

import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import filbert
from filbert import FilbertError
from filbert.backend.instance_groups import Slot
from filbert.backend.model_version import Version
from qa.support.models import ROWS, tensors, trained, write_model
from tests.backend import fake_server
from tests.backend.fake_python_backend import Isolated
from tests.backend.fake_triton import Packed, Request, Served, TritonModelException, parse_config
from tests.gpu.fake import fake_cupy

ON_GPU = "instance_group [{kind: KIND_GPU}]"
IN_PLACE = {"host": Isolated, "FORCE_CPU_ONLY_INPUT_TENSORS": "no"}


@pytest.fixture
def cupy():
    with fake_cupy() as module:
        yield module


@pytest.fixture
def serve(tmp_path):
    def serve(kind, text=ON_GPU, instance=("GPU", 0), host=Served, **parameters):
        return host(write_model(tmp_path / "model", kind, text, **parameters), *instance)

    return serve


def launches(cupy):
    return cupy.kernels.launches.total()


def expected(rows=ROWS):
    return trained("multiclass").predict_proba(rows)


@pytest.mark.parametrize("device", [0, 1])
@pytest.mark.parametrize("rows_device", [0, 1])
def test_device_tensors_are_joined_and_answered_on_the_instances_own_card(
    serve, cupy, monkeypatch, device, rows_device
):
    served = serve("multiclass", instance=("GPU", device), **IN_PLACE)
    with cupy.cuda.Device(rows_device):
        requests = [Request(cupy.asarray(block)) for block in (ROWS[:7], ROWS[7:20])]
    before = launches(cupy)
    served.execute(requests[0])
    for_one = launches(cupy) - before
    with monkeypatch.context() as patch:
        patch.delattr(cupy.ndarray, "get")
        patch.delattr(cupy.ndarray, "set")
        answers = [response.outputs["output__0"] for response in served.execute(*requests)]
    assert launches(cupy) - before == 2 * for_one
    assert [answer.device.id for answer in answers] == [device, device]
    assert_allclose(np.vstack([answer.get() for answer in answers]), expected(ROWS[:20]), atol=1e-6)
    assert f"using GPU {device}" in served.log


def test_host_and_device_requests_share_a_batch_and_every_output_works(serve, cupy):
    names = ["treeshap_output", "margin_output", "leaf_output", "per_tree_output", "label_output"]
    text = ON_GPU + 'input {name: "base_margin"}' + "".join(f'output {{name: "{name}"}}' for name in names)
    served = serve("multiclass", text, ("GPU", 1), is_classifier="true", **IN_PLACE)
    rows, base, model = ROWS[:12], ROWS[:12, 2:].copy(), trained("multiclass")
    with cupy.cuda.Device(1):
        on_card, base_on_card, wrong = cupy.asarray(rows), cupy.asarray(base), cupy.asarray(rows[:, :4].copy())
    *responses, bad = served.execute(
        Request(rows, base_margin=base),
        Request(on_card, base_margin=base_on_card),
        Request(on_card, base_margin=base),
        Request(rows, base_margin=base_on_card),
        Request(wrong),
    )
    assert bad.error.message == "input__0 has shape [12, 4]; expected [rows, 5]"
    contributions = model.get_booster().predict(xgboost.DMatrix(rows, base_margin=base), pred_contribs=True)
    for response in responses:
        answers = {name: x if isinstance(x, np.ndarray) else x.get() for name, x in response.outputs.items()}
        assert_array_equal(answers["output__0"][:, 0], model.predict(rows, base_margin=base))
        assert_array_equal(answers["label_output"].astype(int), answers["output__0"])
        assert_array_equal(answers["leaf_output"], model.apply(rows))
        assert_allclose(answers["treeshap_output"], contributions, atol=1e-5)
        assert_allclose(
            answers["per_tree_output"].reshape(12, -1, 3).sum(1) + base, answers["margin_output"], atol=1e-5
        )


@pytest.mark.parametrize(("kind", "width"), [("binary", 2), ("regressor", 2), ("forest", 1)])
def test_each_form_of_probabilities_stays_on_the_card(serve, cupy, kind, width):
    served = serve(kind, ON_GPU + tensors([5], [width]), is_classifier="true", predict_proba="true", **IN_PLACE)
    assert_allclose(served.infer(cupy.asarray(ROWS[:9])).get(), served.infer(ROWS[:9]), atol=1e-6)


def test_host_batches_up_to_the_transfer_threshold_run_on_the_cpu(serve, cupy):
    served = serve("multiclass", host=Isolated, transfer_threshold=4)

    def uses_the_card(*blocks):
        before = launches(cupy)
        for block, response in zip(blocks, served.execute(*map(Request, blocks)), strict=True):
            answer = response.outputs["output__0"]
            assert_allclose(cupy.asnumpy(answer), expected(ROWS[: len(block)]), atol=1e-6)
        return launches(cupy) > before

    assert not uses_the_card(ROWS[:4])
    assert uses_the_card(ROWS[:5])
    assert uses_the_card(ROWS[:3], ROWS[:2])
    assert uses_the_card(cupy.asarray(ROWS[:1]))
    assert "set the parameter FORCE_CPU_ONLY_INPUT_TENSORS" in served.log


def test_the_native_host_sends_joined_batches_past_the_transfer_threshold_to_the_card(serve, cupy):
    served = serve("multiclass", transfer_threshold=4)
    before = launches(cupy)
    assert_allclose(served.infer(ROWS[:4]), expected(ROWS[:4]), atol=1e-6)
    assert (launches(cupy), served.python_calls) == (before, [])
    answers = [response.outputs["output__0"] for response in served.execute(Request(ROWS[:3]), Request(ROWS[3:5]))]
    assert_allclose(np.vstack(answers), expected(ROWS[:5]), atol=1e-6)
    assert launches(cupy) > before and served.python_calls == []


def on_a_card(rows, *outputs, card=0, output_card=0, offset=0):
    data = np.frombuffer(bytes(offset) + rows.tobytes(), np.uint8, offset=offset)
    request = Request(Packed(rows.dtype, rows.shape, data), *outputs)
    request.card, request.output_card = card, output_card
    return request


def test_the_native_host_launches_straight_from_a_requests_buffer_into_its_responses(serve, cupy):
    served, request = serve("multiclass"), on_a_card(ROWS[:9])
    served.execute(request)
    before = cupy.driver.calls.copy(), fake_server.loading.copies
    (response,) = served.execute(request)
    assert_allclose(response.outputs["output__0"], expected(ROWS[:9]), atol=1e-6)
    calls = cupy.driver.calls - before[0]
    assert [calls[name] for name in ("cuLaunchKernel", "cuMemcpyAsync", "cuStreamSynchronize")] == [1, 0, 1]
    assert (served.python_calls, fake_server.loading.copies) == ([], before[1])
    assert served.final_metrics()[("filbert_rows_total",)] == 18


@pytest.mark.parametrize("copies", [1, 40])
def test_the_native_host_joins_tensors_wherever_they_lie_and_waits_once(serve, cupy, copies):
    served, blocks = serve("multiclass"), [np.tile(ROWS[at : 10 + 3 * at], (copies, 1)) for at in range(4)]
    places = [{"output_card": None}, {"offset": 1}, {"card": 1}, {"output_card": 1}]
    requests = [on_a_card(block, **place) for block, place in zip(blocks, places, strict=True)]
    for batch in requests, requests[::-1], *([each] for each in requests):
        before = cupy.driver.calls["cuStreamSynchronize"]
        for request, response in zip(batch, served.execute(*batch), strict=True):
            assert_allclose(response.outputs["output__0"], expected(blocks[requests.index(request)]), atol=1e-6)
        assert cupy.driver.calls["cuStreamSynchronize"] == before + 1
    assert served.python_calls == []


def test_a_wrapper_on_the_card_and_the_requests_that_it_leaves_to_python(tmp_path, cupy):
    rows = ROWS.astype(np.float64)
    folds = CalibratedClassifierCV(make_pipeline(StandardScaler(), xgboost.XGBClassifier(n_estimators=5)), cv=2)
    model = folds.fit(rows, (rows[:, 0] + rows[:, 1] > 0).astype(int))
    folder = filbert.add(
        model, tmp_path, name="folds", kind="gpu", sample=rows, records=False, label=True, reasons=2
    ).parent
    served, reasons = Served(folder, "GPU"), filbert.load(model, "cpu").reasons(rows[:9], 2)

    def check(response):
        outputs = response.outputs
        assert response.error is None and sorted(response.added) == sorted(outputs)
        assert_allclose(outputs["output__0"], model.predict_proba(rows[:9]), atol=1e-6)
        assert_array_equal(outputs["label_output"].ravel().astype(int), model.predict(rows[:9]))
        assert_array_equal(outputs["reason_names"].astype(str), reasons.names)
        assert_allclose(outputs["reason_values"], reasons.values, atol=1e-5)

    for response in served.execute(on_a_card(rows[:9]), on_a_card(rows[:9]), Request(rows[:9])):
        check(response)
    assert served.python_calls == []
    cramped = on_a_card(rows[:9])
    cramped.most_output_bytes = 8
    for bad, fault in (on_a_card(np.full_like(rows[:2], np.inf)), "an infinite value"), (cramped, "too small"):
        first, refused, last = served.execute(on_a_card(rows[:9]), bad, on_a_card(rows[:9]))
        check(first), check(last)
        assert fault in refused.error.message


def test_running_out_of_device_memory_fails_one_request(serve, cupy, monkeypatch):
    served = serve("multiclass", **IN_PLACE)
    small, large, empty = cupy.asarray(ROWS[:3]), cupy.asarray(ROWS), cupy.empty

    def tight(shape, dtype=float):
        if np.prod(shape) == 3 * len(ROWS) or np.prod(shape) == 3 * (len(ROWS) + 3):
            raise MemoryError("Out of memory allocating the answers")
        return empty(shape, dtype)

    monkeypatch.setattr(cupy, "empty", tight)
    failed, answered = served.execute(Request(large), Request(small))
    assert failed.error.message.startswith("out of memory on GPU 0")
    assert_allclose(answered.outputs["output__0"].get(), expected(ROWS[:3]), atol=1e-6)
    assert_allclose(served.infer(ROWS[:5]), expected(ROWS[:5]), atol=1e-6)


def test_a_cpu_instance_says_why_it_cannot_read_device_memory(serve, cupy):
    on_card, on_host = serve("multiclass", "", ("CPU", 0), Isolated).execute(Request(cupy.asarray(ROWS)), Request(ROWS))
    assert "this instance runs on the CPU" in on_card.error.message
    assert_allclose(on_host.outputs["output__0"], expected(), atol=1e-6)


def test_kind_gpu_without_that_card_is_a_load_error(serve, cupy):
    with pytest.raises(TritonModelException, match="says KIND_GPU, but GPU 7 is unusable: there is no GPU 7"):
        serve("multiclass", instance=("GPU", 7))


def test_kind_gpu_without_cupy_is_a_load_error(serve, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(TritonModelException, match=r"says KIND_GPU, .* needs CuPy"):
        serve("multiclass")


@pytest.mark.parametrize("text", ["", "instance_group [{kind: KIND_AUTO}]  # not KIND_GPU"])
def test_kind_auto_on_a_card_without_cupy_uses_the_cpu(serve, monkeypatch, text):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr("filbert.engines.gpu.cuda.has_card", lambda: True)
    served = serve("multiclass", text)
    assert "using the cpu engine, not the gpu engine: the gpu engine needs CuPy" in served.log
    assert_allclose(served.infer(ROWS), expected(), atol=1e-6)


@pytest.mark.parametrize(("group", "is_demanded"), [("model_0", True), ("model", False)], ids=["stated", "default"])
def test_a_config_from_the_load_api_demands_the_card_only_if_it_states_instances(
    tmp_path, monkeypatch, group, is_demanded
):
    monkeypatch.setitem(sys.modules, "cupy", None)
    folder = write_model(tmp_path / "model", "multiclass", "")
    received = {"name": "model", "backend": "fil", "max_batch_size": 0, "instance_group": [{"name": group}]}
    received["instance_group"][0] |= {"kind": "KIND_GPU", "count": 1}
    version, slot = Version(folder / "1", os.getpid()), Slot(f"{group}_0", "GPU")
    config = version.completed_config(received)
    if is_demanded:
        with pytest.raises(FilbertError, match="says KIND_GPU"):
            version.start_instance(config, slot)
    else:
        assert not version.start_instance(config, slot).on_gpu


def test_each_instance_works_on_a_non_blocking_stream_of_its_own(serve, cupy, monkeypatch):
    def note(stream, work, real=cupy.cuda.Stream.enqueue):
        streams[-1].add(stream.ptr)
        real(stream, work)

    rows, streams = cupy.asarray(ROWS), []
    request = Request(rows)
    monkeypatch.setenv("FAKE_CUPY_NON_BLOCKING", "1")
    instances = [serve("multiclass", **IN_PLACE) for _ in range(2)]
    for served in instances:
        served.infer(ROWS[:1])
    monkeypatch.setattr(cupy.cuda.Stream, "enqueue", note)
    monkeypatch.setattr(cupy.ndarray, "__dlpack__", lambda array, stream: array)
    for served in instances * 2:
        streams.append(set())
        assert served.execute(request)[0].error is None
    assert streams[:2] == streams[2:] and list(map(len, streams)) == [1] * 4 and streams[0] != streams[1]


@pytest.mark.parametrize(("text", "threshold", "most_rows"), [("", "", 64), (ON_GPU, 5, 5), (ON_GPU, "", None)])
def test_compiled_code_alone_answers_the_batches_that_stay_on_the_cpu(tmp_path, cupy, text, threshold, most_rows):
    folder = write_model(tmp_path / "model", "multiclass", text, transfer_threshold=threshold)
    version = Version(folder / "1", os.getpid())
    received = {"name": "model", "max_batch_size": 0} | parse_config((folder / "config.pbtxt").read_text())
    slot = Slot("model_0_0" if text else "model_0", "GPU")
    instance = version.start_instance(version.completed_config(received), slot)
    native = instance.native_program(instance.predictor.extracts["output__0"].question)
    assert instance.on_gpu and getattr(native, "most_rows", None) == most_rows
