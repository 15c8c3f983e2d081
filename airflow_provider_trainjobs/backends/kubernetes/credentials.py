"""A cluster's address and credentials, through the `kubernetes` package's loaders. All of it blocks."""

import os
import ssl
import threading
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from kubernetes.client import Configuration
from kubernetes.config import incluster_config, kube_config

from airflow_provider_trainjobs.backends.base import Cluster
from airflow_provider_trainjobs.backends.kubernetes.proxies import Proxy, proxy_for
from airflow_provider_trainjobs.model.diagnosis import Kind, Trouble

_NAMESPACE_FILE = Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace")
_loading = threading.Lock()
_TURN_SECONDS = 5  # an exec plugin that hangs must not hold up other clusters


@dataclass(frozen=True)
class Credentials:
    host: str
    namespace: str
    tls: ssl.SSLContext
    tls_server_name: str | None
    proxy: Proxy | None
    authorization: str | None = field(repr=False)


def load(cluster: Cluster) -> Credentials:
    """Runs an exec plugin anew, so this also renews a token. The process-wide configuration is never touched."""
    configuration = Configuration()
    configuration.proxy = None  # It would come from the environment, with no regard to NO_PROXY.
    try:
        namespace = _configure(cluster, configuration)
        proxy = proxy_for(configuration.host, configuration.proxy)
        tls = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
        # Python 3.13's strict checks refuse the certificates of many running clusters.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if configuration.cert_file:
            tls.load_cert_chain(configuration.cert_file, configuration.key_file)
    except yaml.YAMLError:  # its message would quote the file
        raise _unusable("the kubeconfig is not valid YAML") from None
    except (kube_config.ConfigException, OSError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise _unusable(str(error)) from None
    if not (cluster.verify_ssl and configuration.verify_ssl):
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    token = configuration.api_key.get("BearerToken") or configuration.api_key.get("authorization")
    return Credentials(
        host=configuration.host,
        namespace=namespace or "default",
        tls=tls,
        tls_server_name=configuration.tls_server_name,
        proxy=proxy,
        authorization=token.strip() if token else None,
    )


def _configure(cluster: Cluster, configuration: Configuration) -> str | None:
    named = cluster.kube_config or cluster.kube_config_path
    if cluster.in_cluster or (not named and _NAMESPACE_FILE.exists()):
        if not _NAMESPACE_FILE.exists():
            summary = "The Kubernetes connection sets in_cluster, but this process has no pod's service account."
            raise Trouble(Kind.UNAUTHORIZED, summary, remedy="replace in_cluster with kube_config_path or kube_config.")
        incluster_config.load_incluster_config(configuration)
        return _NAMESPACE_FILE.read_text().strip()
    if cluster.kube_config:
        content = kube_config.ConfigNode("kube-config", yaml.safe_load(cluster.kube_config))
    else:
        path = cluster.kube_config_path or os.environ.get("KUBECONFIG") or "~/.kube/config"
        content = kube_config.KubeConfigMerger(path).config
        if content is None:
            raise kube_config.ConfigException(f"there is no kubeconfig at {path}")
    loader = kube_config.KubeConfigLoader(content, active_context=cluster.context, config_base_path=None)
    # The loader shares certificate files between threads, and hands one out before it has written it.
    has_turn = _loading.acquire(timeout=_TURN_SECONDS)
    try:
        loader.load_and_set(configuration)
    finally:
        if has_turn:
            _loading.release()
    context = loader.current_context["context"]
    # Older loaders pass over proxy-url.
    configuration.proxy = content["clusters"].get_with_name(context["cluster"])["cluster"].safe_get("proxy-url")
    namespace: str | None = context.get("namespace")
    return namespace


def _unusable(reason: str) -> Trouble:
    return Trouble(
        Kind.UNAUTHORIZED,
        f"The Kubernetes connection cannot be used: {reason}",
        remedy="give the connection in_cluster, kube_config_path or kube_config (or `trainjobs` --kubeconfig), "
        "and a context that exists.",
    )
