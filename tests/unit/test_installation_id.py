"""The installation's id, over variables that behave as Airflow's do with teams."""

from types import SimpleNamespace

import pytest

from airflow_provider_trainjobs.runtime import airflow_internals, installation

PLAIN = "trainjobs_installation_id"


class Variables:
    """A name is unique. A task sees its team's and those of no team, and overwrites any."""

    def __init__(self):
        self.rows, self.team, self.unanswered = {}, None, set()

    def get(self, key, **default):
        owner, value = self.rows.get(key, (None, None))
        if value and owner in (None, self.team) and key not in self.unanswered:
            return value
        return default["default"]

    def set(self, key, value, description):
        self.rows[key] = (self.team, value)

    def id_of(self, team, has_teams=True):
        self.team = team
        ti = SimpleNamespace(_ti_context_from_server=SimpleNamespace(multi_team=has_teams))
        return installation.installation_id({"ti": ti, "dag_run": SimpleNamespace(team_name=team)})


@pytest.fixture
def variables(mocker):
    store = mocker.patch.object(installation, "Variable", Variables())
    mocker.patch.object(installation, "time")
    mocker.patch.object(airflow_internals, "is_confirmed_missing", lambda variable: variable not in store.unanswered)
    return store


def test_without_teams_there_is_one_variable(variables):
    assert variables.id_of(None, has_teams=False) == variables.rows[PLAIN][1]
    assert list(variables.rows) == [PLAIN]


@pytest.mark.parametrize("existing", [{}, {PLAIN: ("a", "old")}])
def test_no_team_changes_anothers_id(variables, existing):
    variables.rows |= existing
    first = [variables.id_of(team) for team in ("a", "b", None)]
    assert [variables.id_of(team) for team in ("a", "b", None)] == first
    assert (len(set(first)), first[0] == "old") == (3, bool(existing))


def test_an_id_from_before_teams_serves_them_all(variables):
    old = variables.id_of(None, has_teams=False)
    assert {variables.id_of(team) for team in ("a", "b", None)} == {old}


def test_a_teams_own_id_stands_when_a_shared_one_appears_or_the_api_fails(variables):
    own = variables.id_of("a")
    variables.rows[PLAIN] = (None, "shared")
    assert variables.id_of("a") == own
    variables.unanswered.add(f"{PLAIN}_team_a")
    with pytest.raises(KeyError):
        variables.id_of("a")
