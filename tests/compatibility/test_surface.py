"""Today's code may add to what the first release offered, but may neither drop nor change any of it."""

import json
import sys

import numpy as np
import pytest

import filbert
from filbert.backend.parameters import read_parameters, warn_of_unknown_parameters
from filbert.cli import parse_arguments
from tests.backend import fake_triton
from tests.compatibility import surface
from tests.compatibility.make_first_release import RECORD

FIRST = json.loads((RECORD / "surface.json").read_text(encoding="utf-8"))


def config_with(name, text):
    return {"parameters": {name: {"string_value": text}}}


def test_every_name_is_still_exported():
    assert set(FIRST["names"]) <= set(filbert.__all__)
    assert [getattr(filbert, name).__name__ for name in FIRST["names"]] == FIRST["names"]


def test_errors_are_caught_by_the_same_clauses():
    for name, bases in FIRST["error_bases"].items():
        assert set(bases) <= {base.__name__ for base in getattr(filbert, name).__mro__}, name


@pytest.mark.parametrize("name", FIRST["signatures"])
def test_a_call_keeps_its_parameters_and_needs_no_new_one(name):
    first, today = FIRST["signatures"][name], surface.signatures()[name]
    by_place = [each for each in first if each.startswith("positional")]
    assert today[: len(by_place)] == by_place
    assert [each for each in today if each in first] == first
    assert [each for each in today if each not in first and "=" not in each and not each.startswith("var_")] == []


def test_forest_keeps_its_properties():
    assert set(FIRST["properties"]) <= set(surface.properties())


def test_installed_backends_find_their_class(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton_python_backend_utils", fake_triton)
    from filbert.backend.model import TritonPythonModel

    assert {"auto_complete_config", "initialize", "execute", "finalize"} <= set(dir(TritonPythonModel))


@pytest.mark.parametrize("command", FIRST["commands"])
def test_a_command_keeps_its_arguments_and_needs_no_new_one(command):
    first, today = FIRST["commands"][command], surface.commands()[command]
    n_positionals = len(first["positionals"])
    assert today["positionals"][:n_positionals] == first["positionals"]
    for flag, facts in first["flags"].items():
        now = today["flags"][flag]
        assert now | {"choices": None} == facts | {"choices": None}, flag
        assert now["choices"] is None or (facts["choices"] and set(facts["choices"]) <= set(now["choices"])), flag
    added = [facts for flag, facts in today["flags"].items() if flag not in first["flags"]]
    assert [facts for facts in added + today["positionals"][n_positionals:] if facts["required"]] == []


@pytest.mark.parametrize("words", [["--version"], ["--help"], *([command, "--help"] for command in FIRST["commands"])])
def test_the_program_still_knows_each_command(words, capsys):
    with pytest.raises(SystemExit) as stop:
        parse_arguments(words)
    assert stop.value.code == 0
    assert " ".join(["filbert", *words[:-1]]) in capsys.readouterr().out


@pytest.mark.parametrize("name", FIRST["parameters"])
def test_a_config_parameter_keeps_its_meaning(name):
    field = "is_classifier" if name == "output_class" else name
    today = {text: getattr(read_parameters(config_with(name, text)), field) for text in FIRST["parameters"][name]}
    assert today == FIRST["parameters"][name]


def test_no_config_parameter_has_become_unknown(caplog):
    for name in [*FIRST["parameters"], *FIRST["ignored_parameters"], "never_known"]:
        warn_of_unknown_parameters(config_with(name, "1"))
    assert caplog.messages == ["ignoring the unknown parameter 'never_known'"]


def test_every_tensor_is_still_served_under_its_name():
    served = fake_triton.Served(RECORD / "repository" / "xgboost")
    assert {tensor["name"] for tensor in served.config["input"]} == set(FIRST["inputs"])
    rows, base = np.zeros((3, 2), np.float32), np.zeros((3, 1), np.float32)
    (response,) = served.execute(fake_triton.Request(rows, *FIRST["outputs"], base_margin=base))
    assert response.error is None
    assert {name: len(array) for name, array in response.outputs.items()} == dict.fromkeys(FIRST["outputs"], 3)
