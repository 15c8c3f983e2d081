"""One DAG run, seen and steered through the REST API as from the UI."""

from urllib.parse import quote

from tests.harness.waiting import wait_until

FINAL_STATES = {"success", "failed", "skipped", "upstream_failed", "removed"}


def _plain_lines(record):
    lines = str(record["event"]).split("\n")
    for error in record.get("error_detail") or []:
        lines += [f'  File "{f["filename"]}", line {f["lineno"]}, in {f["name"]}' for f in error["frames"]]
        lines += f"{error['exc_type']}: {error['exc_value']}".split("\n")
    return lines


class Run:
    def __init__(self, airflow, dag_id, run_id):
        self.airflow, self.dag_id, self.run_id = airflow, dag_id, run_id
        self.path = f"dags/{dag_id}/dagRuns/{quote(run_id, safe='')}"

    def state(self, task_id=None, map_index=-1):
        """Return the state of a task, or of the run."""
        if task_id is None:
            return self.airflow.api("GET", self.path)["state"]
        return (self.task(task_id, map_index) or {}).get("state")

    def tasks(self):
        return self.airflow.api("GET", f"{self.path}/taskInstances")["task_instances"]

    def task(self, task_id, map_index=-1):
        """Return the task instance, or None while there is none."""
        return next((t for t in self.tasks() if (t["task_id"], t["map_index"]) == (task_id, map_index)), None)

    def wait(self, state="success", timeout=120):
        """Wait for the run's state. Fails at once, with the tasks' logs, if it ends in another."""
        self._wait(self.state, state, f"run {self.dag_id}/{self.run_id}", timeout)
        return self

    def wait_task(self, task_id, state="success", timeout=120, *, try_number=None, map_index=-1):
        """Wait for a task's state, or for any of a set, in the given try or a later one; return the task instance."""

        def current():
            task = self.task(task_id, map_index)
            return task["state"] if task and task["try_number"] >= (try_number or 0) else None

        self._wait(current, state, f"task {task_id}", timeout)
        return self.task(task_id, map_index)

    def _wait(self, current, state, subject, timeout):
        wanted = {state} if isinstance(state, str) else set(state)

        def reached():
            self.airflow.services.assert_alive()
            now = current()
            assert now in wanted or now not in FINAL_STATES, f"The {subject} is {now}, not {state}\n{self.report()}"
            return now in wanted

        wait_until(reached, lambda: f"{subject} to be {state}\n{self.report()}", timeout, interval=0.3)

    def report(self, last_lines=40):
        parts = []
        for task in self.tasks():
            parts.append(f"--- {task['task_id']}[{task['map_index']}], try {task['try_number']}: {task['state']}")
            if task["try_number"] and task["state"] != "success":
                parts += self.log(task["task_id"], map_index=task["map_index"])[-last_lines:]
        return "\n".join(parts)

    def log_records(self, task_id, try_number=None, map_index=-1):
        """Return the structured log of a try, by default the latest, merged with its triggers' logs."""
        try_number = try_number or (self.task(task_id, map_index) or {}).get("try_number")
        if not try_number:
            return []
        path = f"{self.path}/taskInstances/{task_id}/logs/{try_number}"
        reply = self.airflow.api("GET", path, params={"full_content": True, "map_index": map_index}, missing_ok=True)
        # Records without a time are the API server's notes on where it looked.
        return [record for record in (reply or {}).get("content", []) if record.get("timestamp")]

    def log(self, task_id, try_number=None, map_index=-1):
        """Return the same as plain lines, with exceptions spelled out as in the UI."""
        return [line for record in self.log_records(task_id, try_number, map_index) for line in _plain_lines(record)]

    def wait_log(self, task_id, text, timeout=120, **which):
        """Return the first line that contains `text`, once there is one."""
        return wait_until(
            lambda: next((line for line in self.log(task_id, **which) if text in line), None),
            lambda: f"{text!r} in the log of {task_id}\n{self.report()}",
            timeout,
            interval=0.5,
        )

    def xcom(self, task_id, key="return_value", map_index=-1):
        """Return the value, or None if there is none."""
        path = f"{self.path}/taskInstances/{task_id}/xcomEntries/{key}"
        params = {"map_index": map_index, "stringify": False, "deserialize": False}
        return (self.airflow.api("GET", path, params=params, missing_ok=True) or {}).get("value")

    def xcoms(self, task_id):
        """Return every XCom of a task, by key."""
        entries = self.airflow.api("GET", f"{self.path}/taskInstances/{task_id}/xcomEntries")["xcom_entries"]
        return {entry["key"]: self.xcom(task_id, entry["key"]) for entry in entries}

    def mark(self, state, task_id=None, map_index=-1):
        """Mark a task, or the run, "failed" or "success"."""
        if task_id is None:
            self.airflow.api("PATCH", self.path, json={"state": state})
        else:
            index = f"/{map_index}" if map_index >= 0 else ""
            self.airflow.api("PATCH", f"{self.path}/taskInstances/{task_id}{index}", json={"new_state": state})

    def clear(self, *task_ids, **options):
        """Clear tasks, or the whole run."""
        body = {"dry_run": False, "only_failed": False, **options}
        if task_ids:
            body |= {"dag_run_id": self.run_id, "task_ids": task_ids}
            self.airflow.api("POST", f"dags/{self.dag_id}/clearTaskInstances", json=body)
        else:
            self.airflow.api("POST", f"{self.path}/clear", json=body)

    def pid(self, task_id, map_index=-1):
        """Return the pid of the process that runs the operator, once it runs. Its parent is the supervisor."""
        return self.wait_task(task_id, "running", map_index=map_index)["pid"]
