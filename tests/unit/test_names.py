import re

from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_provider_trainjobs.model.identity import Owner, attempt_name

ids = st.text(max_size=260)
owners = st.builds(Owner, ids, ids, ids, ids, st.integers(-1, 10**6), ids, st.integers(0, 99))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(owners, owners)
def test_any_ids_give_valid_distinct_repeatable_names(owner, other):
    longest_host = f"{attempt_name(owner.job_name(1), 99999)}-{'r' * 12}-4095"
    assert re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])", longest_host)
    assert all(re.fullmatch(r"[-a-z0-9]{1,63}", value) for value in owner.labels.values())
    assert (owner.job_name(1) == other.job_name(1)) == (owner == other)
    assert owner.job_name(1) == owner.job_name(1) != owner.job_name(2)


def test_long_ids_that_differ_only_at_the_end():
    first, second = (Owner("a", "1dag", "t" * 199 + end, "scheduled__2026-01-01T00:00:00+00:00") for end in "ab")
    assert first.job_name(1) != second.job_name(1)


def test_a_clear_changes_the_run_key_but_not_the_label_that_finds_the_old_job():
    before, after = (Owner("a", "dag", "task", "run", generation=generation) for generation in (0, 1))
    assert before.run_key != after.run_key
    assert before.labels == after.labels
