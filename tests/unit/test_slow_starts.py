"""Errors in pulling an image or creating a container, four minutes into a start, in the runtimes' own words."""

import pytest
from msgspec.structs import replace

from airflow_provider_trainjobs.judge.verdict import judge
from airflow_provider_trainjobs.model.history import State
from airflow_provider_trainjobs.model.snapshot import EventView, Line, Surroundings
from tests.harness.snapshots import job, pod, snapshot

AT = 240
COPY = 'failed to pull and unpack image "{0}": failed to copy: '
RESOLVE = 'failed to pull and unpack image "{0}": failed to resolve reference "{0}": '
DIAL = RESOLVE + 'failed to do request: Head "https://registry.test/v2/{0}": dial tcp'
PASSING = [
    COPY + "stream error: stream ID 5; INTERNAL_ERROR; received from peer",
    COPY + "http2: server sent GOAWAY and closed the connection; LastStreamID=3, ErrCode=NO_ERROR",
    COPY + "httpReadSeeker: failed open: unexpected status code https://registry.test/v2/{0}: 403 Forbidden",
    DIAL + ": lookup registry.test on 192.0.2.1:53: server misbehaving",
    DIAL + " 192.0.2.7:443: connect: connection refused",
    DIAL + " 127.0.0.1:5000: connect: connection refused",
    "rpc error: code = Canceled desc = " + COPY + "context canceled",
    'rpc error: code = NotFound desc = failed to pull and unpack image "{0}": content digest sha256:403a: not found',
    "[" + RESOLVE + "401 Unauthorized, " + COPY + "unexpected EOF]",
    "denied: toomanyrequests: Rate exceeded",
    "{0}: words that no runtime uses today",
]
PERMANENT = [
    "rpc error: code = NotFound desc = " + RESOLVE + "{0}: not found",
    'failed to pull and unpack image "{0}": failed to resolve image: {0}: not found',
    RESOLVE + "pull access denied, repository does not exist or may require authorization",
    RESOLVE + "failed to authorize: failed to fetch anonymous token: unexpected status: 401 Unauthorized",
    RESOLVE + "unexpected status from HEAD request to https://registry.test/v2/{0}: 403 Forbidden",
    RESOLVE + "authorization failed: no basic auth credentials",
    'failed to pull and unpack image "{0}": no match for platform in manifest: not found',
    "initializing source docker://{0}: reading manifest 1 in {0}: manifest unknown",
    "initializing source docker://{0}: reading manifest 1 in {0}: unauthorized: authentication required",
    DIAL + ": lookup registry.test: no such host",
    DIAL + " 127.0.0.1:443: connect: connection refused",
    RESOLVE + "tls: failed to verify certificate: x509: certificate signed by unknown authority",
]
IMAGES = ["team/train:1", "geoffrey/temporal-timeout:eof", "denied/unauthorized:x509"]


def event(reason, message, first_at=AT, at=None):
    return EventView(f"{reason}{message}", "uid-0", reason, message, first_at, at or first_at)


def failed_pull(cause, *times):
    return event("Failed", f'Failed to pull image "i": {cause}', *times)


def verdict(now, reason, message, *events):
    seen = snapshot(job(nodes=1), pod(0, waiting_reason=reason, waiting_message=message))
    return judge(replace(seen, surroundings=Surroundings(Line(), events=events)), now)


def states(*situation):
    """Just before and just after the short patience, and after startup_timeout."""
    return [verdict(now, *situation).state for now in (AT + 14, AT + 16, 903)]


WAITS = [State.STARTING, State.STARTING, State.FAILED]
GIVES_UP = [State.STARTING, State.FAILED, State.FAILED]


@pytest.mark.parametrize("image", IMAGES)
@pytest.mark.parametrize("cause", PASSING + PERMANENT)
def test_only_a_known_permanent_error_ends_a_pull_whatever_the_images_name(cause, image):
    expected, cause = WAITS if cause in PASSING else GIVES_UP, cause.format(image)
    back_off = f'Back-off pulling image "{image}"'
    assert states("ErrImagePull", cause, failed_pull(cause)) == expected
    assert states("ImagePullBackOff", back_off, failed_pull(cause)) == expected
    assert states("ImagePullBackOff", f"{back_off}: ErrImagePull: {cause}", failed_pull(cause)) == expected
    assert cause in verdict(AT, "ImagePullBackOff", back_off, failed_pull(cause)).detail


def test_patience_runs_from_the_first_permanent_error():
    refusal = "pull access denied"
    assert states("ErrImagePull", refusal, failed_pull("EOF", 30), failed_pull(refusal, AT, AT + 11)) == GIVES_UP


def test_a_pull_that_is_under_way_again_is_not_judged_by_the_error_that_the_pod_still_shows():
    refusal, pulling = "401 Unauthorized", event("Pulling", 'Pulling image "i"', 2, AT + 11)
    assert states("ErrImagePull", refusal, failed_pull(refusal), pulling) == WAITS
    assert states("ErrImagePull", refusal, failed_pull(refusal, AT, AT + 11), pulling) == GIVES_UP


@pytest.mark.parametrize(
    ("reason", "message", "expected"),
    [
        ("CreateContainerError", 'failed to reserve container name "a_0": name "a_0" is reserved for "1f"', WAITS),
        ("CreateContainerError", "failed to create containerd container: context canceled", WAITS),
        ("CreateContainerError", "failed to generate container spec: no command specified", GIVES_UP),
        ("CreateContainerConfigError", "failed to sync secret cache: timed out waiting for the condition", WAITS),
        ("CreateContainerConfigError", 'secret "geoffrey-timeout" not found', GIVES_UP),
        ("CreateContainerConfigError", "couldn't find key timeout in Secret ns/keys", GIVES_UP),
        ("CreateContainerConfigError", "container has runAsNonRoot and image will run as root", GIVES_UP),
    ],
)
def test_errors_in_creating_the_container_after_a_long_pull(reason, message, expected):
    assert states(reason, message, event("Failed", f"Error: {message}")) == expected
