"""What a restart brings back, where clients load and unload models: what was being served, or nothing."""

import base64
import json
import shutil
import time

import pytest
import tritonclient.grpc

import filbert
from filbert.serving import loaded_models
from qa.L0_e2e.server import Server, wait_until
from qa.support.loans import trained_pipeline
from qa.support.models import save, tensors, trained, write_model

EXPLICIT = ("--model-control-mode=explicit", "--load-model=*")


def write_ensemble(folder, step):
    (folder / "1").mkdir(parents=True)
    (folder / "config.pbtxt").write_text(
        f"""platform: "ensemble" {tensors([5], [1])} ensemble_scheduling {{ step {{
            model_name: "{step}" model_version: -1
            input_map {{ key: "input__0" value: "input__0" }} output_map {{ key: "output__0" value: "output__0" }}
        }} }}"""
    )


def load(server, model, config, **files):
    parameters = {"config": json.dumps(config), **files}
    assert server.call(f"/v2/repository/models/{model}/load", {"parameters": parameters}) == (200, None)


def crash(server):
    server.triton().kill()
    wait_until(lambda: server.has_opened_ports(2), "the restart")


def ready_models(server):
    return sorted(model["name"] for model in server.call("/v2/repository/index", {"ready": True})[1])


def wait_until_asked():
    """Nothing shows that the supervisor has asked, so this allows for three rounds."""
    time.sleep(3 * loaded_models.ASK_SECONDS)


@pytest.mark.in_process
def test_only_what_the_repository_would_give_again_returns(tmp_path):
    overrides = {
        "threshold": {"parameters": {"threshold": {"string_value": "0.9"}}},
        "instances": {"instance_group": [{"kind": "KIND_CPU", "count": 3}]},
        "rolled_back": {"version_policy": {"specific": {"versions": [1]}}},
        "other_file": {"default_model_filename": "other.json"},
        "doubles": {"input": [{"name": "input__0", "data_type": "TYPE_FP64", "dims": [5]}]},
        "explained": {"output": [{"name": "output__0"}, {"name": "treeshap_output"}]},
        "patient": {"dynamic_batching": {"max_queue_delay_microseconds": 100}},
        "same": {},
    }
    for name in (*overrides, "uploaded", "staged"):
        write_model(tmp_path / name, "regressor")
    stated = "version_policy { all {} } dynamic_batching { default_queue_policy { max_queue_size: 9 } }"
    write_model(tmp_path / "stated", "regressor", tensors([5], [1]) + stated, cpu_nthread=1)
    save(trained("binary"), tmp_path / "stated" / "2")
    save(trained("binary"), tmp_path / "rolled_back" / "2")
    save(trained("binary"), tmp_path / "other_file" / "1", "other.json")
    for name, step in ("chain", "same"), ("rewired", "same"), ("inner", "instances"), ("outer", "inner"):
        write_ensemble(tmp_path / name, step)
    with Server(tmp_path, *EXPLICIT) as server:
        for name, fields in overrides.items():
            load(server, name, {"backend": "fil", **fields})
        upload = base64.b64encode((tmp_path / "stated/2/xgboost.json").read_bytes()).decode()
        # Otherwise Triton, which sees the same config, would not look at the files.
        assert server.call("/v2/repository/models/uploaded/unload", {})[0] == 200
        load(server, "uploaded", {"backend": "fil"}, **{"file:1/xgboost.json": upload})
        rewired = server.call("/v2/models/rewired/config")[1]
        rewired["ensemble_scheduling"]["step"][0]["model_name"] = "stated"
        load(server, "rewired", rewired)
        save(trained("binary"), tmp_path / "staged" / "2")
        wait_until_asked()
        crash(server)
        assert ready_models(server) == ["chain", "same", "stated", "stated"]
        assert server.is_ready()
        assert "outer stays unloaded, until a client loads it again: it would load inner" in server.log
        assert server.log.count("stays unloaded") == len(overrides) - 1 + 5


def test_with_every_model_asked_for_and_no_http(tmp_path):
    class WithoutHttp(Server):
        def call(self, path, body=None):
            return 200, None

    for name in "kept", "changed", "unloaded":
        write_model(tmp_path / name, "regressor")
    write_ensemble(tmp_path / "chain", "kept")
    write_ensemble(tmp_path / "unloaded_chain", "kept")
    filbert.add(trained_pipeline(), tmp_path, name="loans", reasons=2)
    with WithoutHttp(tmp_path, *EXPLICIT, "--allow-http=false", "--http-restricted-api=statistics:key=a=b") as server:
        with tritonclient.grpc.InferenceServerClient(server.grpc_url) as client:
            client.load_model("changed", config=json.dumps({"backend": "fil", "max_batch_size": 7}))
            client.unload_model("unloaded")
            client.unload_model("unloaded_chain")
        wait_until(lambda: "successfully unloaded 'unloaded'" in server.log, "the model to be gone")
        write_model(tmp_path / "never_loaded", "regressor")
        wait_until_asked()
        listening = {each.laddr.port for each in server.triton().net_connections() if each.status == "LISTEN"}
        assert listening == {server.grpc_port, server.metrics_port}
        crash(server)
        with tritonclient.grpc.InferenceServerClient(server.grpc_url) as client:
            index = client.get_model_repository_index().models
        assert sorted(model.name for model in index if model.state == "READY") == ["chain", "kept", "loans"]


@pytest.mark.in_process
def test_namespaces_return_with_their_own_configs(tmp_path):
    for namespace, count in ("a", 1), ("b", 2):
        write_model(tmp_path / namespace / "forest", "regressor", f"instance_group {{ count: {count} }}")
        write_ensemble(tmp_path / namespace / f"chain_{namespace}", "forest")
    shutil.copytree(tmp_path / "a/chain_a", tmp_path / "a/never_loaded")
    with Server(tmp_path / "a", tmp_path / "b", EXPLICIT[0], "--model-namespacing=true") as server:
        for name in "chain_a", "chain_b":
            assert server.call(f"/v2/repository/models/{name}/load", {})[0] == 200
        wait_until_asked()
        crash(server)
        assert ready_models(server) == ["chain_a", "chain_b", "forest", "forest"]
