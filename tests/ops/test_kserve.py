import json
from pathlib import Path

import jsonschema
import pytest
import yaml

HERE = Path(__file__).parent
MANIFESTS = HERE.parents[1] / "ops" / "kserve"
DEFINITIONS = json.loads((HERE / "kserve_schema.json").read_text())["$defs"]


def read(name):
    return yaml.safe_load((MANIFESTS / name).read_text())


def validate(manifest):
    group, version = manifest["apiVersion"].split("/")
    assert group == "serving.kserve.io"
    jsonschema.validate(manifest, {"$ref": f"#/$defs/{version.capitalize()}{manifest['kind']}", "$defs": DEFINITIONS})


@pytest.mark.parametrize("name", ["serving-runtime.yaml", "inference-service.yaml", "canary/inference-service.yaml"])
def test_manifest_fits_its_schema(name):
    validate(read(name))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda container: container.update(readynessProbe={}),
        lambda container: container["livenessProbe"].update(periodSeconds="10"),
        lambda container: container["volumeMounts"][0].pop("mountPath"),
    ],
)
def test_schema_catches_mistakes(spoil):
    runtime = read("serving-runtime.yaml")
    spoil(runtime["spec"]["containers"][0])
    with pytest.raises(jsonschema.ValidationError):
        validate(runtime)


def test_service_asks_for_what_the_runtime_offers():
    runtime, predictor = read("serving-runtime.yaml"), read("inference-service.yaml")["spec"]["predictor"]
    assert predictor["model"]["runtime"] == runtime["metadata"]["name"]
    assert predictor["model"]["modelFormat"] in runtime["spec"]["supportedModelFormats"]
    assert predictor["model"]["protocolVersion"] in runtime["spec"]["protocolVersions"]
    assert 1 <= predictor["minReplicas"] < predictor["maxReplicas"]


def test_the_canary_is_the_same_service_with_other_models():
    service, canary = read("inference-service.yaml"), read("canary/inference-service.yaml")
    assert 0 < canary["spec"]["predictor"].pop("canaryTrafficPercent") < 100
    places = [each["spec"]["predictor"]["model"].pop("storageUri") for each in (service, canary)]
    assert canary == service and places[0] != places[1]


def test_applying_the_folder_sets_each_object_once_and_starts_no_canary():
    manifests = [read(path.name) for path in MANIFESTS.glob("*.yaml")]
    assert sorted(each["kind"] for each in manifests) == ["InferenceService", "ServingRuntime"]
    assert "canary" not in json.dumps(manifests)


def test_probes_reach_the_http_port_and_shared_memory_is_mounted():
    spec = read("serving-runtime.yaml")["spec"]
    (container,) = spec["containers"]
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert f"--http-port={container[probe]['httpGet']['port']}" in container["args"]
    (mount,), (volume,) = container["volumeMounts"], spec["volumes"]
    assert (mount["name"], mount["mountPath"], volume["emptyDir"]["medium"]) == (volume["name"], "/dev/shm", "Memory")


def test_scaling_is_valid_in_knative_mode_and_in_standard_mode():
    """KServe's webhook allows concurrency and rps in the one, and cpu and memory in the other."""
    predictor = read("inference-service.yaml")["spec"]["predictor"]
    assert not {"scaleMetric", "scaleTarget", "deploymentStrategy"} & set(predictor)


def test_only_the_protocol_that_is_routed_is_offered():
    spec = read("serving-runtime.yaml")["spec"]
    (container,) = spec["containers"]
    assert spec["protocolVersions"] == ["v2"] and "ports" not in container
    assert {"--http-port=8080", "--allow-grpc=false"} <= set(container["args"])
