"""Real MPI libraries over ssh: where the ranks land, as whom, and with which variables."""

import secrets
import subprocess

import pytest

from airflow_provider_trainjobs import TrainJobHook, TrainJobStartupError
from tests.harness.dags import BUSYBOX
from tests.harness.frameworks import SPREAD, assert_trained_together, installed
from tests.harness.mpi import MAIN, assert_ranks_on, by_node, mpi, run, run_example, submit

slow = pytest.mark.slow
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
AWKWARD = 'it\'s "quoted" $HOME `id` \\\nsecond line'


def create_secret(namespace, name, **values):
    namespace.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values})


def test_the_example(airflow, namespace):
    result = run_example(airflow, namespace, "mpi_over_ssh", {"pod_patch": SPREAD})
    assert_trained_together(result, hosts=["node-1", "node-2"] * 2)


def test_a_bare_mpirun_fills_every_slot_and_ranks_see_their_own_container(namespace):
    token = secrets.token_hex(8)
    create_secret(namespace, "api", token=token)
    env = {"AWKWARD": AWKWARD, "dotted.name": "kept", "GLOO_SOCKET_IFNAME": "net1"}
    job = mpi(procs_per_node=2, env=env, secret_env={"TOKEN": {"secret": "api", "key": "token"}})
    # Open MPI 4 parses the digits in host names.
    reports = run(namespace, {**job, "pod_patch": SPREAD}, name="train-20270102134500123456")
    assert_ranks_on(reports, [0, 0, 1, 1])
    assert {report["env"]["NODE_NAME"] for report in reports} == {"node-1", "node-2"}
    for report in reports:
        assert {**env, "TOKEN": token}.items() <= report["env"].items()
        assert "/opt/venv/bin" in report["env"]["PATH"]
        assert not report["secret_on_a_command_line"]


@pytest.mark.namespace(labels=RESTRICTED)
@pytest.mark.parametrize(
    ("user_id", "context"),
    [(54321, {}), pytest.param(1000, {}, marks=slow), pytest.param(65534, {"fsGroup": 2000}, marks=slow)],
    ids=["no passwd entry", "known user", "no login shell, with fsGroup"],
)
def test_any_user_under_restricted(namespace, user_id, context):
    reports = run(namespace, mpi(user_id=user_id, pod_patch={"spec": {"securityContext": context}}))
    assert_ranks_on(reports, [0, 1])
    assert {report["uid"] for report in reports} == {user_id}


@slow
def test_root_with_fs_group_on_a_chosen_port(namespace):
    job = mpi(options={"port": 4022}, pod_patch={"spec": {"securityContext": {"fsGroup": 2000}}})
    reports = run(namespace, job)
    assert_ranks_on(reports, [0, 1])
    assert reports[1]["env"]["SSH_CONNECTION"].endswith(" 4022")


@slow
@pytest.mark.parametrize("separate", [False, True], ids=["node 0 works", "separate launcher"])
@pytest.mark.parametrize(("env", "library"), [("ompi5", "Open MPI v5"), ("hvd", "MPICH")], ids=["ompi5", "mpich"])
def test_other_libraries_need_no_option(cluster, namespace, env, library, separate):
    job = mpi(procs_per_node=2, options={"separate_launcher": separate}, **installed(cluster, env))
    reports = run(namespace, job)
    assert_ranks_on(reports, [1, 1, 2, 2] if separate else [0, 0, 1, 1])
    assert reports[-1]["library"].startswith(library)


@slow
def test_the_users_own_key_as_saved_on_windows(namespace, tmp_path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    create_secret(namespace, "own", id_ed25519=(tmp_path / "key").read_text().rstrip().replace("\n", "\r\n"))
    command = ["sh", "-c", f"cat $TRAINJOB_DIR/scratch/mpi/known_hosts; mpirun python {MAIN}"]
    hook, job = submit(namespace, mpi(options={"key_secret": "own"}, command=command))
    assert_ranks_on(hook.wait(job), [0, 1])
    assert (tmp_path / "key.pub").read_text().split()[1] in "".join(hook.logs(job))
    assert not [name for name in namespace.leftovers() if name.startswith("Secret/") and name != "Secret/own"]


@slow
def test_another_host_key_is_refused_even_when_the_caller_turns_checks_off(namespace):
    script = """
        cd $TRAINJOB_DIR/scratch
        worker=$(tail -n 1 hostfile | cut -d ' ' -f 1)
        ssh -o StrictHostKeyChecking=no $worker true || exit 1
        ssh-keygen -q -t ecdsa -N '' -f other && sed 's/^/trainjob /' other.pub >mpi/known_hosts
        ! ssh -o StrictHostKeyChecking=no $worker true
    """
    hook, job = submit(namespace, mpi(command=["sh", "-c", script]))
    hook.wait(job)
    assert "Host key verification failed" in "".join(hook.logs(job))


@slow
def test_two_host_network_jobs_take_turns_at_their_port(namespace):
    job = mpi(host_network=True, options={"port": 20000 + secrets.randbelow(10000)})
    hook, first = submit(namespace, job, "first")
    _, second = submit(namespace, job, "second")
    for each in (first, second):
        assert_ranks_on(hook.wait(each), [0, 1])


def slow_sshd(seconds):
    """The arguments that delay node 1's sshd."""
    sshd = f'#!/bin/sh\n[ "$TRAINJOB_NODE_RANK" = 0 ] || sleep {seconds}\nexec /usr/sbin/sshd "$@"\n'
    job = mpi(env={"PATH": "$(TRAINJOB_FILES_DIR):/opt/venv/bin:/usr/bin:/bin"})
    return {**job, "files": {**job["files"], "sshd": sshd}}


@slow
def test_the_launcher_waits_for_a_late_sshd(namespace):
    assert_ranks_on(run(namespace, slow_sshd(45)), [0, 1])


@slow
def test_with_nobody_watching_the_launcher_names_an_sshd_that_never_comes(namespace):
    submit(namespace, {**slow_sshd(3600), "startup_timeout": 75, "grace_period": 1})
    namespace.kubectl("wait", "job", "--all", "--for", "condition=Failed", "--timeout", "240s")
    [launcher] = [pod for pod in namespace.pods() if pod["status"]["phase"] == "Failed"][:1]
    message = launcher["status"]["containerStatuses"][0]["state"]["terminated"]["message"]
    assert "waiting for node 1 (" in message
    assert "Connection refused" in message


def test_an_image_without_sshd_is_pointed_to_the_other_transport(namespace):
    with pytest.raises(TrainJobStartupError, match=r'the image has no sshd.*transport="exec"'):
        run(namespace, mpi(image=BUSYBOX))


@slow
def test_root_without_capabilities_is_told_why_sshd_cannot_work(namespace):
    trainer = {"name": "trainer", "securityContext": {"capabilities": {"drop": ["ALL"]}}}
    with pytest.raises(TrainJobStartupError, match=r"sshd lets nobody log in.*not permitted.*user_id"):
        run(namespace, mpi(pod_patch={"spec": {"containers": [trainer]}}))


def test_a_total_of_devices_fills_the_machines_and_the_launcher_takes_none(cluster, namespace):
    device = "example.com/mpi-device"
    cluster.add_resource(device, 2)
    options = {"separate_launcher": True, "extra_hostfile_dirs": ["/etc/mpi"]}
    command = ["sh", "-c", f"/etc/mpi/discover_hosts.sh; mpirun --hostfile /etc/mpi/hostfile python {MAIN}"]
    job = mpi(nodes=None, total_gpus=4, gpus_per_node=2, gpu_resource=device, options=options, command=command)
    hook, job = submit(namespace, job)
    assert_ranks_on(hook.wait(job), [1, 1, 2, 2])
    launcher, *workers = (pod for _, pod in sorted(by_node(namespace).items()))
    assert launcher["spec"]["containers"][0]["resources"] == {}
    assert len({pod["spec"]["nodeName"] for pod in workers}) == 2
    assert sum(line.endswith(":2") for line in hook.logs(job)) == 2


@slow
def test_one_node_is_one_pod_and_needs_no_sshd(cluster, namespace):
    reports = run(
        namespace, {**mpi(nodes=1, procs_per_node=2), **installed(cluster, "ompi5"), "image": "localhost/python:1"}
    )
    assert_ranks_on(reports, [0, 0])
    assert len(namespace.pods()) == 1


@slow
def test_the_local_backend_runs_all_slots_on_this_machine(cluster, monkeypatch):
    monkeypatch.setenv("PATH", installed(cluster, "ompi5")["env"]["PATH"])
    hook = TrainJobHook(backend="local", namespace=f"mpi-{secrets.token_hex(4)}")
    job = hook.submit("mpi", **mpi(nodes=2, procs_per_node=2))
    try:
        assert_ranks_on(hook.wait(job), [0, 0, 0, 0])
    finally:
        hook.delete(job)
