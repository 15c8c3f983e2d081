"""A restart removes an old pod early, but never while something in it still runs."""

import pytest

from tests.harness.dags import BUSYBOX, assert_green, shared_folder, shell, start

pytestmark = pytest.mark.slow
FAILS_ONCE = '[ $TRAINJOB_ATTEMPT != 1 ] || { sleep 2; echo "last words"; exit 3; }; '


def test_a_sidecar_ends_its_work_before_the_next_attempt_begins(airflow, namespace, tmp_path):
    upload = "trap 'sleep 5; touch /out/uploaded; exit' TERM; sleep 600 & wait"
    sidecar = {"name": "uploader", "image": BUSYBOX, "command": ["sh", "-c", upload]}
    sidecar["volumeMounts"] = [{"name": "trainjob-volume-0", "mountPath": "/out"}]
    options = {"nodes": 1, "restart_exit_codes": [3], "grace_period": 30}
    patch = {"spec": {"containers": [sidecar]}}
    tasks = {
        "with_sidecar": shell(
            FAILS_ONCE + "test -e /out/uploaded", pod_patch=patch, **options, **shared_folder(tmp_path)
        ),
        "alone": shell(FAILS_ONCE + "true", **options),
    }
    run = start(airflow, namespace, **tasks)
    assert_green(run, tasks)
    assert all("[node 0] last words" in run.log(task) for task in tasks)
    deleted = [each["objectRef"] for each in namespace.audit() if each["verb"] == "delete"]
    assert any(each["resource"] == "pods" and "alone" in each["name"] for each in deleted)
    namespace.assert_empty()
