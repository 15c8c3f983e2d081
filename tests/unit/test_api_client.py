"""The API client and the informer against scripted answers, on a virtual clock."""

import asyncio
import itertools
from types import SimpleNamespace

import aiohttp
import pytest

from airflow_provider_trainjobs.backends.base import Cluster
from airflow_provider_trainjobs.backends.kubernetes.api import Api, ApiError
from airflow_provider_trainjobs.backends.kubernetes.informer import Informer
from airflow_provider_trainjobs.backends.kubernetes.resources import list_all
from airflow_provider_trainjobs.model.diagnosis import Trouble
from tests.simulation import boundary, clock
from tests.simulation.api_server import watch_line
from tests.simulation.boundary import Reply, refusal

PATH = "/api/v1/namespaces/simulated/pods"
OK = Reply(body=b"fine")
MISSING_RIGHT = refusal(403, "Forbidden", 'User "airflow" cannot list resource "pods" in API group ""')
FULL_QUOTA = refusal(403, "Forbidden", "exceeded quota: jobs, used: count/jobs.batch=5, limited: count/jobs.batch=5")
ZERO_QUOTA = refusal(403, "Forbidden", "exceeded quota: jobs, used: count/jobs.batch=0, limited: count/jobs.batch=0")


class Server:
    """Gives its answers in order, and the last one from then on."""

    def __init__(self, *answers):
        self._answers = itertools.chain(answers, itertools.repeat(answers[-1]))
        self.requests, self.times = [], []

    def run(self, work):
        async def run():
            with boundary.installed(self._answer):
                return await work(Api(Cluster(context="test")))

        return clock.run(run())

    def request(self, method, **options):
        return self.run(lambda api: api.request(method, PATH, **options))

    def sent(self, parameter):
        return [request.params.get(parameter) for request in self.requests]

    async def _answer(self, request):
        self.requests.append(request)
        self.times.append(clock.elapsed())
        answer = next(self._answers)
        if isinstance(answer, Exception):
            raise answer
        return answer


def pod(name, version="1"):
    return {"metadata": {"name": name, "uid": name, "resourceVersion": version}}


def page(*pods, version="1", more=""):
    return Reply(body={"metadata": {"resourceVersion": version, "continue": more}, "items": pods})


def watch(*chunks, stays_open=False):
    async def stream():
        for chunk in chunks:
            yield chunk
        await asyncio.sleep(3600 * stays_open)

    return Reply(stream=stream())


def inform(server, seconds=30):
    """The informer as it stands after that time, and each change as a name, a version and whether it has gone."""
    changes = []

    def view(resource):
        return SimpleNamespace(uid=resource.metadata.uid, version=resource.metadata.resource_version)

    def on_change(item, gone):
        changes.append((item.uid, item.version, gone))

    async def work(api):
        informer = Informer(api, PATH, "", view, on_change, lambda: None)
        await asyncio.sleep(seconds)
        informer.stop()
        return informer

    return server.run(work), changes


@pytest.mark.parametrize("method", ["GET", "POST", "PATCH", "DELETE"])
@pytest.mark.parametrize(
    "trouble",
    [
        *(pytest.param(refusal(code), id=str(code)) for code in (408, 409, 429, 500, 503, 504)),
        pytest.param(Reply(502, b"<html>Bad Gateway</html>"), id="a proxy's page"),
        pytest.param(aiohttp.ServerDisconnectedError(), id="a dropped reply"),
        pytest.param(ConnectionRefusedError(), id="no connection"),
        pytest.param(TimeoutError(), id="no answer"),
    ],
)
def test_passing_trouble_is_retried(method, trouble):
    server = Server(trouble, trouble, OK)
    assert server.request(method) == b"fine"
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("method", "answer", "kind"),
    [
        ("POST", refusal(400, "BadRequest"), "refused"),
        ("POST", refusal(422, "Invalid"), "refused"),
        ("POST", refusal(403, "Forbidden", "admission webhook denied the request"), "refused"),
        ("POST", ZERO_QUOTA, "refused"),
        ("POST", MISSING_RIGHT, "forbidden"),
        ("GET", MISSING_RIGHT, "forbidden"),
    ],
)
def test_a_lasting_refusal_is_not_retried(method, answer, kind):
    server = Server(answer, OK)
    with pytest.raises(Trouble) as caught:
        server.request(method)
    error = caught.value
    assert error.kind == kind
    assert answer.body["message"] in str(error)
    assert len(server.requests) == 1


@pytest.mark.parametrize("code", [400, 403, 404])
def test_a_read_that_something_on_the_way_refuses_is_retried(code):
    assert Server(Reply(code, b"no route"), OK).request("GET") == b"fine"


def test_an_expected_status_is_raised_at_once():
    with pytest.raises(ApiError) as caught:
        Server(refusal(404, "NotFound"), OK).request("GET", expect=(404,))
    assert caught.value.code == 404


def test_a_server_that_stays_down_is_unreachable_after_ten_minutes_of_paced_tries():
    server = Server(refusal(503))
    with pytest.raises(Trouble) as caught:
        server.request("GET")
    error = caught.value
    assert error.kind == "unreachable"
    assert 600 <= server.times[-1] <= 610
    assert len(server.requests) < 250


def test_a_full_quota_is_awaited_for_longer_than_that():
    server = Server(*[FULL_QUOTA] * 250, OK)
    assert server.request("POST") == b"fine"
    assert server.times[-1] > 610


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("3600", 60), ("soon", 0)])
def test_retry_after_is_obeyed_up_to_a_minute(header, seconds):
    server = Server(refusal(429, **{"Retry-After": header}), OK)
    server.request("GET")
    assert server.times[1] == pytest.approx(seconds, abs=0.2)


@pytest.mark.parametrize(
    "answer", [refusal(401, "Unauthorized"), refusal(403, "Forbidden", 'User "system:anonymous" cannot get path')]
)
def test_refused_credentials_are_renewed_and_the_new_ones_kept(mocker, answer):
    tokens = [boundary.credentials_for(Cluster(context="test"), token) for token in ("old", "new")]
    load = mocker.patch.object(boundary, "credentials_for", side_effect=tokens)

    async def work(api):
        await api.request("GET", PATH)
        await api.request("GET", PATH)

    server = Server(answer, OK)
    server.run(work)
    assert load.call_count == 2
    assert [request.headers["Authorization"] for request in server.requests] == ["old", "new", "new"]


def test_credentials_that_stay_refused_are_reported_within_a_minute():
    server = Server(refusal(401, "Unauthorized"))
    with pytest.raises(Trouble) as caught:
        server.request("GET")
    error = caught.value
    assert error.kind == "unauthorized"
    assert 30 <= server.times[-1] < 60


def test_a_create_is_retried_after_a_conflict_but_not_when_the_object_exists():
    server = Server(refusal(409, "Conflict"), refusal(409, "AlreadyExists"), OK)
    with pytest.raises(ApiError) as caught:
        server.request("POST", expect=(409,))
    assert caught.value.reason == "AlreadyExists"
    assert len(server.requests) == 2


@pytest.mark.parametrize("method", ["PATCH", "DELETE"])
def test_a_failed_precondition_is_the_callers_to_handle(method):
    with pytest.raises(ApiError) as caught:
        Server(refusal(409, "Conflict"), OK).request(method, expect=(409,))
    assert caught.value.reason == "Conflict"


def test_a_list_follows_its_pages():
    server = Server(page(pod("a"), more="second"), page(pod("b"), version="9"))
    assert server.run(lambda api: list_all(api, PATH, "", lambda each: each.metadata.name)) == (["a", "b"], "9")
    assert server.sent("continue") == ["", "second"]


def test_a_list_starts_over_when_its_pages_expire():
    server = Server(page(pod("a"), more="second"), refusal(410, "Expired"), page(pod("b"), version="9"))
    assert server.run(lambda api: list_all(api, PATH, "", lambda each: each.metadata.name)) == (["b"], "9")
    assert server.sent("continue") == ["", "second", ""]


def test_a_watch_that_ends_resumes_from_its_last_version_without_a_list():
    server = Server(
        page(pod("a")),
        watch(watch_line("MODIFIED", pod("a", "2"))),
        watch(watch_line("BOOKMARK", {"metadata": {"resourceVersion": "7"}})),
        watch(watch_line("DELETED", pod("a", "8")), stays_open=True),
    )
    informer, changes = inform(server)
    assert server.sent("resourceVersion") == [None, "1", "2", "7"]
    assert changes == [("a", "1", False), ("a", "2", False), ("a", "8", True)]
    assert not informer.items


def test_a_change_may_arrive_in_pieces():
    line = watch_line("ADDED", pod("a", "2"))
    _, changes = inform(Server(page(), watch(line[:20], line[20:], stays_open=True)))
    assert changes == [("a", "2", False)]


@pytest.mark.parametrize(
    "chunk", [watch_line("ERROR", refusal(410, "Expired").body), b"not JSON\n"], ids=["410", "garbled"]
)
def test_after_a_broken_watch_a_new_list_reports_only_what_changed(chunk):
    first, second = page(pod("a"), pod("b")), page(pod("b"), pod("c", "8"), version="9")
    server = Server(first, watch(chunk), second, watch(stays_open=True))
    _, changes = inform(server)
    assert changes[2:] == [("a", "1", True), ("c", "8", False)]
    assert server.sent("resourceVersion") == [None, "1", None, "9"]


def test_a_silent_watch_is_replaced_soon_after_its_bookmark_is_due():
    server = Server(page(), watch(stays_open=True), page(pod("a")), watch(stays_open=True))
    informer, _ = inform(server, seconds=100)
    assert list(informer.items) == ["a"]
    assert 60 < server.times[2] < 90


def test_a_right_that_was_never_there_is_a_refusal():
    informer, _ = inform(Server(MISSING_RIGHT))
    error = informer.refusal
    assert error.kind == "forbidden"
    assert not informer.synced


def test_a_right_that_goes_away_is_only_mentioned():
    informer, _ = inform(Server(page(pod("a")), watch(), MISSING_RIGHT))
    assert informer.synced
    assert "list pods" in informer.trouble
    assert list(informer.items) == ["a"]
