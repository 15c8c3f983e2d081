"""When a log shows that Lightning waits for processes which nobody will start."""

import pytest

from airflow_provider_trainjobs.judge.lightning import waits_in_vain


def joins(member, size):
    return f"Initializing distributed: GLOBAL_RANK: {member - 1}, MEMBER: {member}/{size}"


@pytest.mark.parametrize(
    ("lines", "in_vain"),
    [
        pytest.param([joins(1, 4)], True, id="two devices"),
        pytest.param([joins(1, 4), "[W socket.cpp] a warning"], True, id="a warning follows"),
        pytest.param([joins(1, 2)], False, id="a slow peer"),
        pytest.param([joins(2, 4), joins(1, 4)], False, id="forked ranks"),
        pytest.param([joins(1, 4), *["step"] * 50], False, id="it went on"),
        pytest.param([joins(1, 4), "All distributed processes registered. Starting"], False, id="it formed"),
        pytest.param([], False, id="no log"),
    ],
)
def test_on_two_nodes(lines, in_vain):
    assert bool(waits_in_vain(lines, 2)) == in_vain
