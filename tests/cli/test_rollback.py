import shutil

import pytest

from filbert import add
from filbert.serving.model_folders import read_config, served_versions
from qa.support.models import save, tensors, trained, write_model


def served(folder):
    return served_versions(folder, read_config(folder))


def with_versions(folder, count, text=""):
    write_model(folder, None, text)
    for number in range(1, count + 1):
        save(trained("binary"), folder / str(number))
    return folder


def test_back_step_by_step_and_on_again_past_what_was_rolled_back(filbert, tmp_path):
    for _ in range(3):
        folder = add(trained("binary"), tmp_path, name="m").parent
    done = filbert("rollback", tmp_path, "--name", "m")
    assert "now serves version 2 in place of 3" in done.out and served(folder) == [2]
    assert filbert("rollback", folder).status == 0 and served(folder) == [1]
    assert filbert("rollback", folder).fails_with("serves version 1", "no earlier one")
    assert filbert("rollback", folder, "--to", 2).status == 0 and served(folder) == [2]
    add(trained("binary"), tmp_path, name="m")
    assert served(folder) == [2]
    assert filbert("rollback", folder, "--to", "latest").status == 0 and served(folder) == [4]
    assert filbert("rollback", folder).status == 0 and served(folder) == [2]
    assert filbert("inspect", tmp_path).status == 0


@pytest.mark.parametrize(
    ("policy", "unpinned"),
    [
        ("", [3]),
        ("version_policy { latest { num_versions: 2 } }", [2, 3]),
        ("version_policy: {\r\n  all: {}  # } for the audit\r\n},", [1, 2, 3]),
        ("version_policy < specific < versions: [1, 3] > >", [3]),
    ],
)
def test_the_rest_of_a_config_stays_and_its_policy_comes_back(filbert, tmp_path, policy, unpinned):
    above = (
        '# Café: version_policy { all {} }\nparameters { key: "version_policy" value { string_value: "} \\" {" } }\n'
    )
    folder = with_versions(tmp_path / "m", 3, f"{above}{policy} {tensors([5], [1])}")
    (path := folder / "config.pbtxt").chmod(0o640)
    (folder / "configs").mkdir()
    shutil.copy(path, folder / "configs" / "edge.pbtxt")
    rest = path.read_bytes().replace(policy.encode(), b"")
    assert filbert("rollback", folder).status == 0 and served(folder) == [2]
    assert path.read_bytes().startswith(rest) and path.stat().st_mode & 0o777 == 0o640
    assert (folder / "configs" / "edge.pbtxt").read_bytes() == path.read_bytes()
    assert filbert("rollback", folder, "--to", "latest").status == 0 and served(folder) == unpinned
    assert path.read_bytes().startswith(rest) and len(list(folder.iterdir())) == 5


def test_a_folder_with_no_config_and_a_config_that_is_shared(filbert, tmp_path):
    (bare := with_versions(tmp_path / "m.fil", 2)).joinpath("config.pbtxt").rename(shared := tmp_path / "shared")
    (linked := with_versions(tmp_path / "linked", 2)).joinpath("config.pbtxt").unlink()
    (linked / "config.pbtxt").symlink_to(shared)
    for folder in bare, linked:
        assert filbert("rollback", folder).status == 0 and served(folder) == [1]
    assert "version_policy" not in shared.read_text()


def test_it_leaves_a_damaged_version_but_goes_to_none(filbert, tmp_path):
    folder = with_versions(tmp_path / "m", 3)
    for number in "13":
        (folder / number / "xgboost.json").write_text("{")
    assert filbert("rollback", folder).status == 0
    assert filbert("rollback", folder).fails_with("version 1 would not load") and served(folder) == [2]
    assert filbert("rollback", folder, "--to", 7).fails_with("no version 7", "1, 2, 3")
    assert filbert("rollback", tmp_path).fails_with("no model's folder", "--name")
    assert filbert("rollback", folder, "--to", "-").status == 2


def test_a_version_that_would_misread_todays_clients_takes_force(filbert, tmp_path):
    add(trained("regressor"), tmp_path, name="m", missing_value=-1)
    folder = add(trained("regressor"), tmp_path, name="m", missing_value=-999, force=True).parent
    assert filbert("rollback", folder).fails_with("means missing", "--force") and served(folder) == [2]
    assert filbert("rollback", folder, "--force").status == 0 and served(folder) == [1]
