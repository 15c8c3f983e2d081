"""The API client behind a proxy. Both the proxy and the API server are the test's own, on loopback."""

import asyncio
import base64
import datetime
import json
import os
import socket
import ssl
import traceback
from contextlib import closing, suppress

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from airflow_provider_trainjobs.backends.base import Cluster
from airflow_provider_trainjobs.backends.kubernetes import api, credentials
from airflow_provider_trainjobs.model.diagnosis import Trouble

NAME = "api.cluster.test"
LOGIN = "me:s3cret%40x@"
SENT_LOGIN = base64.b64encode(b"me:s3cret@x").decode()


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *args, **kwargs: resolve("127.0.0.1", *args, **kwargs))
    monkeypatch.setattr(api.Retry.__init__, "__defaults__", (0.2,))


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string(f"CN={NAME}"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(NAME)]), False).sign(key, hashes.SHA256())
    pem, path = serialization.Encoding.PEM, tmp_path_factory.mktemp("tls") / "server.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(signed.public_bytes(pem) + private)
    return path


def cluster_at(server, **fields):
    config = {
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only"}}],
        "clusters": [{"name": "only", "cluster": {"server": server, **fields}}],
    }
    return Cluster(kube_config=json.dumps(config))


class Network:
    def __init__(self, certificate, monkeypatch):
        self._certificate, self._monkeypatch = certificate, monkeypatch
        self.proxy_status, self.proxy_is_up, self.is_trusted = 200, True, True
        self.asked_of_proxy, self.asked_of_server = [], []

    def get(self, scheme="https", proxy_url=None, **variables):
        """`{}` in a setting stands for the proxy's host and port."""
        return asyncio.run(self._get(scheme, proxy_url, variables))

    async def _get(self, scheme, proxy_url, variables):
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(self._certificate)
        server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=tls if scheme == "https" else None)
        proxy = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self._port, place = server.sockets[0].getsockname()[1], f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        for name, value in variables.items():
            self._monkeypatch.setenv(name, value.format(place))
        fields = {"certificate-authority": str(self._certificate)} if self.is_trusted else {}
        fields |= {"proxy-url": proxy_url.format(place)} if proxy_url else {}
        client = api.Api(cluster_at(f"{scheme}://{NAME}:{self._port}", **fields))
        try:
            return await client.request("GET", "/version")
        finally:
            await client.close()
            server.close()
            proxy.close()

    async def _serve(self, reader, writer):
        self.asked_of_server.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nfine")
        writer.close()

    async def _relay(self, reader, writer):
        self.asked_of_proxy.append((head := await reader.readuntil(b"\r\n\r\n")).decode())
        if self.proxy_status != 200:
            writer.write(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % self.proxy_status * self.proxy_is_up)
            writer.close()
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        if head.startswith(b"CONNECT"):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            far_writer.write(head)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


async def copy(reader, writer):
    with closing(writer), suppress(ConnectionError):
        while chunk := await reader.read(65536):
            writer.write(chunk)


@pytest.fixture
def network(certificate, monkeypatch):
    return Network(certificate, monkeypatch)


@pytest.mark.parametrize(
    "settings",
    [
        {"HTTPS_PROXY": f"http://{LOGIN}{{}}", "NO_PROXY": "other.test"},
        {"https_proxy": f"{LOGIN}{{}}"},
        {"proxy_url": f"http://{LOGIN}{{}}", "HTTPS_PROXY": "http://{}", "NO_PROXY": "*"},
        {"scheme": "http", "HTTP_PROXY": f"http://{LOGIN}{{}}"},
    ],
    ids=["variable", "lower case and no scheme", "proxy-url beats the variables", "plain HTTP"],
)
def test_requests_go_through_the_proxy_with_its_login(network, settings):
    assert network.get(**settings) == b"fine"
    [asked] = network.asked_of_proxy
    assert f"Proxy-Authorization: Basic {SENT_LOGIN}" in asked
    assert "scheme" in settings or SENT_LOGIN not in network.asked_of_server[0]


@pytest.mark.parametrize(
    "settings", [{"HTTPS_PROXY": "{}", "NO_PROXY": ".cluster.test"}, {"HTTP_PROXY": "{}"}, {"ALL_PROXY": "http://{}"}]
)
def test_a_proxy_that_is_not_meant_for_the_server_is_not_dialled(network, settings):
    assert (network.get(**settings), network.asked_of_proxy) == (b"fine", [])


@pytest.mark.parametrize(
    ("server", "no_proxy", "is_direct"),
    [
        (NAME, f"a.test, {NAME.upper()} ,", True),
        (NAME, "cluster.test", True),
        (NAME, "*.cluster.test", True),
        (NAME, "a.test,*", True),
        (NAME, f"{NAME}:443", True),
        (NAME, f"{NAME}:6443", False),
        (NAME, f".{NAME}", False),
        (NAME, "uster.test,10.0.0.0/8,:443,[,a/b", False),
        ("192.0.2.7:6443", "192.0.2.7", True),
        ("192.0.2.7:6443", "192.0.2.7:6443", True),
        ("192.0.2.7:6443", "192.0.2.9/24", True),
        ("192.0.2.7:6443", "192.0.2.8/29,2.7,192.0.2.70,::/0", False),
        ("[2001:db8::1]:443", "2001:db8::/32", True),
        ("[2001:db8::1]:443", "2001:DB8:0::1", True),
        ("[2001:db8::1]:443", "[2001:db8::1]:443", True),
        ("[2001:db8::1]:443", "2001:db8::2,0.0.0.0/0", False),
        ("localhost:6443", "", True),
        ("127.0.0.2:6443", "", True),
        ("[::1]:6443", "", True),
    ],
)
def test_no_proxy_is_read_as_kubectl_reads_it(monkeypatch, server, no_proxy, is_direct):
    """Loading the credentials makes no connection."""
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (credentials.load(cluster_at(f"https://{server}")).proxy is None) == is_direct


def test_proxy_url_is_read_from_a_file_too(tmp_path):
    (tmp_path / "config").write_text(cluster_at("https://localhost", **{"proxy-url": "http://a.test:1"}).kube_config)
    assert credentials.load(Cluster(kube_config_path=str(tmp_path / "config"))).proxy.url == "http://a.test:1"


@pytest.mark.parametrize(
    ("changes", "settings", "complaint"),
    [
        ({"proxy_status": 407}, {}, "proxy http://127.0.0.1:\\d+ .from HTTPS_PROXY.*407(?s:.*)user and password"),
        ({"proxy_status": 403}, {}, "proxy .*403(?s:.*)add api.cluster.test to NO_PROXY"),
        ({"proxy_status": 502}, {}, "has not answered.*502.*proxy http://127"),
        ({"proxy_status": 0, "proxy_is_up": False}, {}, "has not answered.*proxy http://127"),
        ({"is_trusted": False}, {}, "proxy .* is not trusted"),
        ({"proxy_status": 407}, {"scheme": "http", "HTTP_PROXY": f"{LOGIN}{{}}"}, "proxy .*HTTP_PROXY.*407"),
        ({"proxy_status": 403}, {"proxy_url": f"http://{LOGIN}{{}}"}, "proxy .*kubeconfig(?s:.*)remove proxy-url"),
        ({}, {"proxy_url": f"socks5://{LOGIN}{{}}"}, "proxy-url is not an http:// or https:// proxy"),
        ({}, {"HTTPS_PROXY": "http://me:s3cret/x@{}"}, "HTTPS_PROXY is not (?s:.*)percent-encode"),
        ({}, {"HTTPS_PROXY": "http://s3cret:12#x@{}"}, "HTTPS_PROXY is not (?s:.*)percent-encode"),
    ],
)
def test_an_error_through_a_proxy_names_it_and_hides_its_password(network, caplog, changes, settings, complaint):
    vars(network).update(changes)
    with pytest.raises(Trouble, match=complaint) as raised:
        network.get(**{"HTTPS_PROXY": f"http://{LOGIN}{{}}", **settings})
    shown = "".join(traceback.format_exception(raised.value)) + caplog.text
    assert [secret for secret in ("s3cret", SENT_LOGIN) if secret in shown] == []
