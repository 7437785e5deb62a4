"""A Kubernetes API client for one namespace, with retries and port forwarding.

This is the only module that imports the `kubernetes` package.
"""

from __future__ import annotations

import base64
import os
import select
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from typing import Any

import orjson
import yaml

from taugrid.util.errors import Outage
from taugrid.util.extras import is_installed, require_module
from taugrid_domains.kit.inputs import BadInput, Json

# --dry-run imports this module without the sweeps extra.
if is_installed("kubernetes"):
    import urllib3
    from kubernetes import client, config
    from kubernetes.client.exceptions import ApiException
    from kubernetes.dynamic import DynamicClient
    from kubernetes.stream import portforward

_API_PATHS_BY_KIND = {
    "ConfigMap": ("api/v1", "configmaps"),
    "Deployment": ("apis/apps/v1", "deployments"),
    "Event": ("api/v1", "events"),
    "Job": ("apis/batch/v1", "jobs"),
    "PersistentVolumeClaim": ("api/v1", "persistentvolumeclaims"),
    "Pod": ("api/v1", "pods"),
    "Secret": ("api/v1", "secrets"),
    "Service": ("api/v1", "services"),
    "StatefulSet": ("apis/apps/v1", "statefulsets"),
}
_REQUEST_TIMEOUT_SECONDS = 30
_LOG_TAIL_LINES = 60
# About five minutes in total, which outlasts a restart of the control plane.
_RETRY_DELAYS_SECONDS = (0.5, 1, 2, 4, 8, 16, *[30] * 9)
# Enough for a token to be rotated. After that, the user must log in again.
_MAX_AUTHORIZATION_RETRIES = 4
_RELAY_BUFFER_BYTES = 1 << 16


class ObjectNotFoundError(BadInput):
    """The object, or its namespace, does not exist."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason}. Set it up as described in docs/kubernetes.md, or use another namespace.")


class _AuthorizationError(BadInput):
    """HTTP 401 or 403."""


class _ConflictError(Outage):
    """HTTP 409."""


class Cluster:
    """A client for one namespace of the cluster in the kubeconfig.

    Requests raise `BadInput` if the API server rejects them, and `Outage` if it is still unavailable after
    about five minutes of retries.

    Args:
        namespace: The namespace of every request.
        context: The kubeconfig context. Defaults to the current one.

    Raises:
        BadInput: The kubeconfig is unusable, or its credentials are rejected.
        Outage: The API server does not respond to the first request, which is not retried.
    """

    def __init__(self, namespace: str, context: str | None = None) -> None:
        require_module("kubernetes", "access to a Kubernetes cluster")
        self.namespace = namespace
        self._context = context
        self._client = self._create_dynamic_client()
        self._send_with_retries("get", "/version", retry_outages=False)

    def get(self, kind: str, name: str) -> Json | None:
        """Return the object, or None if it does not exist."""
        with suppress(ObjectNotFoundError):
            return self._request_resource("get", kind, name)
        return None

    def list_objects(
        self, kind: str, labels: dict[str, str], field_selector: str | None = None
    ) -> list[Json]:
        """Return the objects of `kind` that have all of `labels` and match `field_selector`."""
        label_selector = ",".join(f"{name}={value}" for name, value in labels.items())
        response = self._request_resource(
            "get", kind, label_selector=label_selector, field_selector=field_selector
        )
        return list(response["items"])

    def create(self, manifest: Json, *, dry_run: bool = False) -> None:
        """Create an object. With `dry_run`, the API server only validates it."""
        self._request_resource("post", manifest["kind"], body=manifest, dry_run="All" if dry_run else None)

    def apply_manifest(self, manifest: Json) -> None:
        """Create the object, or replace it if it exists."""
        # Server-side apply would parse the client's JSON as YAML, which rejects an emoji's surrogate pair.
        kind, name = manifest["kind"], manifest["metadata"]["name"]
        if self.get(kind, name):
            self._request_resource("put", kind, name, body=manifest)
        else:
            self.create(manifest)

    def delete_object(self, kind: str, name: str) -> None:
        """Start a foreground deletion: the object remains listed until its pods are gone."""
        with suppress(ObjectNotFoundError):
            self._request_resource("delete", kind, name, propagation_policy="Foreground")

    def read_secret(self, name: str) -> dict[str, str]:
        """Return the Secret's decoded values, or an empty dict if it does not exist."""
        data = (self.get("Secret", name) or {}).get("data", {})
        return {key: base64.b64decode(value).decode(errors="replace") for key, value in data.items()}

    def read_log(self, pod_name: str, container_name: str) -> str:
        """Return the last lines of a container's log, or an empty string if it is unavailable."""
        query = [("container", container_name), ("tailLines", _LOG_TAIL_LINES)]
        with suppress(BadInput, Outage):
            content = self._send_request(
                "get", self._build_path("Pod", f"{pod_name}/log"), query_params=query
            )
            return content.decode(errors="replace")
        return ""

    def create_api_client(self) -> client.ApiClient:
        """Load the kubeconfig, and return a new low-level client that does not retry."""
        configuration = client.Configuration()
        try:
            config.load_kube_config(os.environ.get("KUBECONFIG") or None, self._context, configuration)  # type: ignore[no-untyped-call]
        except (config.ConfigException, yaml.YAMLError, OSError, TypeError, AttributeError) as error:
            # A YAML error quotes the file, which contains credentials.
            reason = error if isinstance(error, config.ConfigException | OSError) else "it cannot be parsed."
            raise BadInput(
                f"cannot use the kubeconfig: {reason}\nSet KUBECONFIG so that `kubectl get pods` works."
            ) from None
        configuration.retries = urllib3.Retry(0, respect_retry_after_header=False)
        return client.ApiClient(configuration)

    def _create_dynamic_client(self) -> DynamicClient:
        # API discovery would write a cache to /tmp, and the paths in _API_PATHS_BY_KIND are stable.
        return DynamicClient(self.create_api_client(), discoverer=lambda *_: None)  # type: ignore[no-untyped-call]

    def _build_path(self, kind: str, name: str = "") -> str:
        group, collection = _API_PATHS_BY_KIND[kind]
        return f"/{group}/namespaces/{self.namespace}/{collection}/{name}".rstrip("/")

    def _request_resource(self, method: str, kind: str, name: str = "", **options: Any) -> Json:
        return self._send_with_retries(method, self._build_path(kind, name), **options)

    def _send_with_retries(
        self, method: str, path: str, *, retry_outages: bool = True, **options: Any
    ) -> Json:
        delays, authorization_retries = iter(_RETRY_DELAYS_SECONDS), 0
        for attempt in count():
            try:
                return self._parse_response(self._send_request(method, path, **options))
            except _ConflictError:
                if method == "post" and attempt:  # An earlier attempt succeeded, and its response was lost.
                    break
                raise
            except _AuthorizationError:
                if (authorization_retries := authorization_retries + 1) > _MAX_AUTHORIZATION_RETRIES:
                    raise
                time.sleep(next(delays, 0))
                # Reloading runs an exec plugin again. It fails while another program rewrites the kubeconfig.
                with suppress(BadInput):
                    self._client = self._create_dynamic_client()
            except Outage:
                if not retry_outages or (delay := next(delays, None)) is None:
                    raise
                time.sleep(delay)
        return {}

    def _send_request(self, method: str, path: str, **options: Any) -> bytes:
        try:
            response = self._client.request(
                method, path, serialize=False, _request_timeout=_REQUEST_TIMEOUT_SECONDS, **options
            )
            return bytes(response.data)
        except ApiException as error:
            status, reason = error.status or 0, _get_error_message(error)
        except urllib3.exceptions.HTTPError as error:
            status, reason = 0, str(getattr(error, "reason", error))
        if status == 404:
            raise ObjectNotFoundError(reason)
        if status in (401, 403):
            raise _AuthorizationError(
                f"the cluster rejected the request: {reason}. "
                f"Check your login, and your permissions in the namespace {self.namespace}."
            )
        if 400 <= status < 500 and status not in (408, 409, 429):
            raise BadInput(f"the cluster rejected the request: {reason}. Fix that, and run the same command.")
        raise (_ConflictError if status == 409 else Outage)(self._format_outage(reason))

    def _parse_response(self, content: bytes) -> Json:
        try:
            return dict(orjson.loads(content))
        except orjson.JSONDecodeError:
            raise Outage(self._format_outage("its response is not JSON")) from None

    def _format_outage(self, reason: str) -> str:
        return (
            f"the cluster at {self._client.configuration.host} failed: {reason}. "
            "Run the same command once `kubectl get pods` works."
        )


def _get_error_message(error: ApiException) -> str:
    with suppress(ValueError, LookupError, TypeError):
        return str(orjson.loads(error.body or "")["message"])
    return f"HTTP {error.status}"


@contextmanager
def forward_port(cluster: Cluster, pod_name: str, pod_port: int) -> Iterator[int]:
    """Forward a loopback port to a pod's port, like `kubectl port-forward`.

    Each connection opens a new stream, so the local port survives a restart of the pod.

    Yields:
        The local port on 127.0.0.1.

    Raises:
        Outage: The API server cannot forward to the pod.
    """

    class RelayHandler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            # On failure the client sees its connection close, and reports that.
            with suppress(BadInput, Outage, OSError), _connect_to_pod(cluster, pod_name, pod_port) as remote:
                _relay_bytes(self.request, remote)

    with _connect_to_pod(cluster, pod_name, pod_port):
        pass  # A test connection, because the handler cannot report the cause of a failure.
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), RelayHandler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@contextmanager
def _connect_to_pod(cluster: Cluster, pod_name: str, port: int) -> Iterator[socket.socket]:
    # `portforward` patches its API client, so each stream needs a new one.
    api_method = client.CoreV1Api(cluster.create_api_client()).connect_get_namespaced_pod_portforward
    try:
        stream = portforward(api_method, pod_name, cluster.namespace, ports=str(port))
    except ApiException as error:
        raise Outage(
            f"cannot forward a port to the pod {pod_name}: {str(error.reason).partition(' -+-+-')[0]}. "
            f"Check `kubectl port-forward --namespace {cluster.namespace} {pod_name} {port}`."
        ) from None
    with closing(stream):
        yield stream.socket(port)


def _relay_bytes(local: socket.socket, remote: socket.socket) -> None:
    """Copy data in both directions until either socket closes."""
    while True:
        for source in select.select([local, remote], [], [])[0]:
            if not (data := source.recv(_RELAY_BUFFER_BYTES)):
                return
            (remote if source is local else local).sendall(data)
