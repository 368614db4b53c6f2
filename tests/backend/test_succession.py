"""Which versions the server lets take over from an earlier one."""

import shutil
from functools import cache

import numpy as np
import pandas as pd
import pytest
import xgboost

import filbert
from filbert import ConfigError
from filbert.backend import roll_call, succession
from filbert.backend.model_version import Version
from filbert.backend.receipts import RECEIPT_FILE
from filbert.repository.findings import Verdict, check_repository
from filbert.serving.model_folders import read_config
from qa.support.models import save, tensors, trained, write_model

OLD, SHIFTED, LONGER = ("Lima", "Oslo"), ("Bern", "Lima", "Oslo"), ("Lima", "Oslo", "Rome")
REFUSAL = "clients of version 1 would be answered wrongly by version .*0 means 'Bern', not 'Lima'"


@cache
def by_city(cities):
    rows = pd.DataFrame({"city": pd.Categorical(np.resize(cities, 60))})
    return xgboost.XGBRegressor(n_estimators=2, enable_categorical=True).fit(rows, rows.city == "Oslo")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "models" / "m"


def add(folder, cities, **options):
    return filbert.add(by_city(cities), folder.parent, name=folder.name, **options)


def put(folder, number, cities):
    (folder / str(number)).mkdir(parents=True, exist_ok=True)
    by_city(cities).save_model(folder / str(number) / "xgboost.ubj")


def load(folder, number):
    version = Version(folder / str(number), 1)
    version.check(version.completed_config({"max_batch_size": 0} | read_config(folder)))


def test_a_version_that_was_put_behind_an_added_one_is_checked(folder):
    add(folder, OLD)
    put(folder, 2, SHIFTED), put(folder, 3, SHIFTED)
    for number in 2, 3:
        with pytest.raises(ConfigError, match=REFUSAL):
            load(folder, number)
    (finding,) = check_repository(folder)
    assert finding.verdict is Verdict.FAULTY and "filbert add --force" in finding.detail
    with pytest.raises(ConfigError, match="clients of version 1"):
        add(folder, SHIFTED)
    put(folder, 4, LONGER)
    load(folder, 4)


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_receipt_from_elsewhere_vouches_for_nothing(folder, number):
    add(folder, OLD)
    for _ in range(3):
        add(folder.with_name("elsewhere"), SHIFTED, force=True)
    shutil.copytree(folder.with_name("elsewhere") / str(number), folder / "3")
    with pytest.raises(ConfigError, match=REFUSAL):
        load(folder, 3)


def test_nor_does_one_for_a_file_that_has_been_replaced(folder):
    add(folder, OLD)
    for path in add(folder, LONGER).glob("xgboost*"):
        path.unlink()
    put(folder, 2, SHIFTED)
    with pytest.raises(ConfigError, match=REFUSAL):
        load(folder, 2)


def test_a_forced_version_serves_in_any_copy_of_the_repository_and_unread_beside_the_others(folder, tmp_path):
    add(folder, OLD), add(folder, LONGER), add(folder, SHIFTED, force=True)
    copy = shutil.copytree(folder, tmp_path / "copy" / "m")
    reads = []
    version = Version(
        copy / "3", 1, lambda config, path: reads.append(path.name) or succession.read_version(config, path)
    )
    version.check(read_config(copy))
    assert reads == ["3"]
    shutil.rmtree(copy / "2")
    load(copy, 3)


def test_with_no_receipts_only_what_this_server_has_served_has_clients(folder, tmp_path, monkeypatch, caplog):
    add(folder, OLD), add(folder, SHIFTED, force=True)
    for receipt in folder.glob(f"*/{RECEIPT_FILE}"):
        receipt.unlink()
    monkeypatch.setenv(roll_call.FOLDER_VARIABLE, str(tmp_path / "first run"))
    load(folder, 1), load(folder, 2)
    assert "any clients of version 1" in caplog.text
    put(folder, 3, OLD)
    # As after a crash.
    monkeypatch.setenv(roll_call.FOLDER_VARIABLE, str(tmp_path / "second run"))
    with pytest.raises(ConfigError, match="clients of version 2"):
        load(folder, 3)


def test_a_version_may_be_as_wide_as_a_config_that_was_rewritten_for_it(folder):
    add(folder, OLD)
    save(trained("regressor"), folder / "2")
    write_model(folder, None)
    with pytest.raises(ConfigError, match="it has 5 features, not 1"):
        load(folder, 2)
    load(write_model(folder, None, tensors([5], [1])), 2)


def test_a_version_that_lacks_a_guard_is_refused_unless_add_lifted_it(folder):
    add(folder, OLD, unseen="error", required_columns=["city"])
    put(folder, 2, OLD)
    with pytest.raises(ConfigError, match=r"it scores unseen categories.*it does not require 'city'"):
        load(folder, 2)
    load(folder, add(folder, OLD, carry_over=False).name)
