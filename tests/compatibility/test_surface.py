"""Today's code keeps what each release offered, except for what CHANGELOG.md gives an upgrade step for."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import filbert
from filbert.backend.parameters import warn_of_unknown_parameters
from filbert.cli import parse_arguments
from qa.support.releases import FIRST, SECOND
from tests.backend import fake_triton
from tests.compatibility import surface

UPGRADE_STEPS = "".join(path.read_text(encoding="utf-8") for path in Path(__file__).parents[2].glob("CHANGELOG.md"))


def surface_of(release):
    return json.loads((release / "surface.json").read_text(encoding="utf-8"))


@pytest.fixture(params=[FIRST, SECOND], ids=lambda release: release.name)
def earlier(request):
    return surface_of(request.param)


def unexplained(names):
    """Those that no upgrade step names."""
    spelt = {word for code in re.findall("`([^`]+)`", UPGRADE_STEPS) for word in re.findall(r"[-\w]+", code)}
    return [name for name in names if name.replace("--no-", "--") not in spelt]


def test_every_name_is_still_exported(earlier):
    assert unexplained(set(earlier["names"]) - set(filbert.__all__)) == []
    assert [getattr(filbert, name).__name__ for name in filbert.__all__] == filbert.__all__


def test_errors_are_caught_by_the_same_clauses(earlier):
    for name, bases in earlier["error_bases"].items():
        assert set(bases) <= {base.__name__ for base in getattr(filbert, name).__mro__}, name


def test_a_call_keeps_its_parameters_and_needs_no_new_one(earlier):
    # The docs make a Forest with `load` alone.
    for name in earlier["signatures"].keys() - {"Forest.__init__"}:
        before, today = earlier["signatures"][name], surface.signatures()[name]
        by_place = [each for each in before if each.startswith("positional")]
        assert today[: len(by_place)] == by_place, name
        assert set(before) <= set(today), name
        added = set(today) - set(before)
        assert [each for each in added if "=" not in each and not each.startswith("var_")] == [], name


def test_forest_keeps_its_properties(earlier):
    assert unexplained(set(earlier["properties"]) - set(surface.properties())) == []


def test_a_command_keeps_its_arguments_and_needs_no_new_one(earlier):
    for command, before in earlier["commands"].items():
        today, n_positionals = surface.arguments(command), len(before["positionals"])
        assert today["positionals"][:n_positionals] == before["positionals"], command
        changed = [flag for flag, facts in before["flags"].items() if not is_kept(facts, today["flags"].get(flag))]
        assert unexplained(changed) == [], command
        added = [facts for flag, facts in today["flags"].items() if flag not in before["flags"]]
        assert [facts for facts in added + today["positionals"][n_positionals:] if facts["required"]] == [], command


def is_kept(flag, today):
    if today is None or today | {"choices": None} != flag | {"choices": None}:
        return False
    return today["choices"] is None or (flag["choices"] and set(flag["choices"]) <= set(today["choices"]))


def test_the_program_still_knows_each_command(earlier, capsys):
    for words in ["--version"], ["--help"], *([command, "--help"] for command in earlier["commands"]):
        with pytest.raises(SystemExit) as stop:
            parse_arguments(words)
        assert stop.value.code == 0
        assert " ".join(["filbert", *words[:-1]]) in capsys.readouterr().out


def test_a_config_parameter_keeps_its_meaning(earlier):
    for name, meanings in earlier["parameters"].items():
        assert {text: surface.meaning(name, text) for text in meanings} == meanings, name


def test_no_config_parameter_has_become_unknown(earlier, caplog):
    for name in [*earlier["parameters"], *earlier["ignored_parameters"], "never_known"]:
        warn_of_unknown_parameters({"parameters": {name: {"string_value": "1"}}})
    assert caplog.messages == ["ignoring the unknown parameter 'never_known'"]


def test_every_tensor_is_still_served_under_its_name():
    first, served = surface_of(FIRST), fake_triton.Served(FIRST / "repository" / "xgboost")
    assert {tensor["name"] for tensor in served.config["input"]} == set(first["inputs"])
    rows, base = np.zeros((3, 2), np.float32), np.zeros((3, 1), np.float32)
    (response,) = served.execute(fake_triton.Request(rows, *first["outputs"], base_margin=base))
    assert response.error is None
    assert {name: len(array) for name, array in response.outputs.items()} == dict.fromkeys(first["outputs"], 3)
