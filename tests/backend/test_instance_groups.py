"""What an instance makes of its place, also while Triton still shows it the config from before a change."""

import pytest

from filbert.backend import roll_call
from filbert.backend.instance import thread_share
from filbert.backend.instance_groups import Slot, placement_of
from filbert.serving.restoration import difference
from tests.backend.fake_triton import parse_config

ONE_CPU = '{name: "m_0" kind: KIND_CPU count: 1}'
DEFAULT_ON_A_CARD = '{name: "m" kind: KIND_GPU count: 1 gpus: [0]}'
STATED_ON_A_CARD = '{name: "m_0" kind: KIND_GPU count: 1 gpus: [0]}'


def config(groups):
    return None if groups is None else parse_config(f'name: "m" instance_group [{groups}]')


@pytest.mark.parametrize(
    ("groups", "cpu_nthread", "threads"),
    [
        ("", -1, 8),
        ("{count: 2 kind: KIND_CPU}", -1, 4),
        ("{count: 2 kind: KIND_CPU}, {count: 1 kind: KIND_GPU gpus: [0, 1]}", -1, 2),
        ("{count: 3 kind: KIND_CPU}", 0, 2),
        ("{count: 20 kind: KIND_CPU}", -1, 1),
        ("{count: 2 kind: KIND_CPU}", 3, 3),
        ("", 64, 8),
    ],
)
def test_instances_share_the_cores(groups, cpu_nthread, threads):
    sharers = placement_of(Slot("m_0_0" if groups else "m_0", "CPU"), config(groups), config(groups)).sharers
    assert thread_share(cpu_nthread, sharers, cores=8) == threads


@pytest.mark.parametrize(
    ("shown", "filed", "slot", "demands_gpu", "sharers"),
    [
        (DEFAULT_ON_A_CARD, "", Slot("m_0", "GPU"), False, 1),
        (STATED_ON_A_CARD, "{kind: KIND_AUTO}", Slot("m_0_0", "GPU"), False, 1),
        (STATED_ON_A_CARD, "{kind: KIND_GPU}", Slot("m_0_0", "GPU"), True, 1),
        # The file has changed.
        (ONE_CPU, "", Slot("m_0", "GPU"), False, 1),
        (ONE_CPU, "{kind: KIND_AUTO count: 2}", Slot("m_0_0", "GPU"), False, 2),
        (ONE_CPU, "{kind: KIND_CPU count: 4}", Slot("m_0_1", "CPU"), False, 4),
        (ONE_CPU, "{kind: KIND_GPU gpus: [0, 1]}", Slot("m_0_0", "GPU", 1), True, 2),
        (DEFAULT_ON_A_CARD, "{kind: KIND_GPU count: 2}", Slot("m_0_1", "GPU"), True, 2),
        (STATED_ON_A_CARD, '{kind: KIND_GPU}, {name: "spare"}', Slot("spare_0", "GPU"), False, 2),
        # The groups came through the load API.
        (ONE_CPU, "{kind: KIND_CPU}", Slot("m_0_2", "CPU"), False, 3),
        (ONE_CPU, None, Slot("m_0", "GPU"), False, 1),
        (ONE_CPU, "{kind: KIND_CPU count: 4}", Slot("m_0_0", "CPU"), False, 1),
        (DEFAULT_ON_A_CARD, "", Slot("m_0_1", "GPU"), True, 2),
    ],
)
def test_an_instance_follows_the_groups_that_it_came_from(shown, filed, slot, demands_gpu, sharers):
    placement = placement_of(slot, config(shown), config(filed))
    assert (placement.demands_gpu, placement.sharers) == (demands_gpu, sharers)


def test_a_model_is_restorable_while_its_file_gives_the_instances_that_it_has(tmp_path, monkeypatch):
    def is_restorable_with(groups):
        slots = [Slot(*entry["slot"]) for entry in roll_call.serving(tmp_path)]
        return difference(tmp_path, config(groups), shown, slots) is None

    monkeypatch.setenv(roll_call.FOLDER_VARIABLE, str(tmp_path))
    file, shown = tmp_path / "config.pbtxt", config(ONE_CPU) | {"backend": "fil"}
    entries = [roll_call.sign_in(shown, file, "1", Slot(f"m_0_{number}", "CPU"), False) for number in range(2)]
    assert [is_restorable_with(groups) for groups in ("", "{count: 2}", "{count: 2 kind: KIND_GPU}")] == [0, 1, 0]
    roll_call.sign_out(entries.pop())
    assert [is_restorable_with(groups) for groups in ("", "{count: 2}")] == [1, 0]
    assert roll_call.departed(tmp_path) == set()
    roll_call.sign_out(entries.pop())
    assert (list(roll_call.serving(tmp_path)), roll_call.departed(tmp_path)) == ([], {"m"})
