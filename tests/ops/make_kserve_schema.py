"""Writes kserve_schema.json: the part of KServe's API schema that the manifests in ops/kserve reach.

The schema is read from the OpenAPI models in KServe's and Kubernetes' own Python packages (both Apache-2.0,
copyright The KServe Authors and The Kubernetes Authors). Run it again when a manifest uses a new field:

    uv run --no-project --with kserve --with 'kubernetes<34' python tests/ops/make_kserve_schema.py
"""

import inspect
import json
import re
from importlib.metadata import version
from pathlib import Path

import yaml
from kserve import models as kserve_models
from kubernetes.client import models as kubernetes_models

HERE = Path(__file__).parent
ROOTS = {"ServingRuntime": "V1alpha1ServingRuntime", "InferenceService": "V1beta1InferenceService"}
PLAIN = {
    "str": {"type": "string"},
    "int": {"type": "integer"},
    "bool": {"type": "boolean"},
    "object": {"type": ["integer", "string"]},
    "ResourceQuantity": {"type": ["number", "string"]},
}


def schema_of(type_name, values, definitions):
    """The schema of a type, given the values that the manifests hold there."""
    if match := re.fullmatch(r"list\[(.+)\]", type_name):
        items = [item for value in values for item in value]
        return {"type": "array", "items": schema_of(match[1], items, definitions)}
    if match := re.fullmatch(r"dict\(str, (.+)\)", type_name):
        items = [item for value in values for item in value.values()]
        return {"type": "object", "additionalProperties": schema_of(match[1], items, definitions)}
    if type_name in PLAIN:
        return PLAIN[type_name]
    define(type_name, values, definitions)
    return {"$ref": f"#/$defs/{type_name}"}


def define(type_name, values, definitions):
    model = getattr(kserve_models, type_name, None) or getattr(kubernetes_models, type_name)
    required = re.findall(r"Invalid value for `(\w+)`, must not be `None`", inspect.getsource(model))
    definition = definitions.setdefault(type_name, {"type": "object", "additionalProperties": False, "properties": {}})
    definition["required"] = [model.attribute_map[name] for name in required]
    for name, key in model.attribute_map.items():
        if used := [value[key] for value in values if key in value]:
            definition["properties"][key] = schema_of(model.openapi_types[name], used, definitions)


def main():
    definitions = {}
    for path in sorted((HERE.parents[1] / "ops" / "kserve").glob("*.yaml")):
        manifest = yaml.safe_load(path.read_text())
        define(ROOTS[manifest["kind"]], [manifest], definitions)
    credit = (
        f"Made by make_kserve_schema.py from the API models of kserve {version('kserve')} (The KServe Authors) "
        f"and kubernetes {version('kubernetes')} (The Kubernetes Authors), both under Apache-2.0."
    )
    schema = {"$comment": credit, "$defs": definitions}
    (HERE / "kserve_schema.json").write_text(json.dumps(schema, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
