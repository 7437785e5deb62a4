"""A failure to observe the cluster never deletes a running sweep. The API server is a loopback mock."""

import base64
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from taugrid.sweeps import k8s
from taugrid.sweeps.k8s import client, controller
from taugrid.sweeps.plan import Sweep
from taugrid.util.errors import Outage
from taugrid_domains.kit.inputs import BadInput

FAILURES = [401, 403, 429, 500, 503, "disconnect", "truncated", "html"]


class MockApiServer(ThreadingHTTPServer):
    """Once a Job exists, responds with each of `failures` in order, and then reports the Job as complete."""

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), MockApiHandler)
        self.token_file = directory / "token"
        self.token_file.write_text("first")
        values = {"url": str(directory / "store.sqlite"), "token": "a-token"}
        self.secret_data = {name: base64.b64encode(value.encode()).decode() for name, value in values.items()}
        self.objects, self.failures, self.deleted_running_jobs = {}, [], []

    def has_job(self):
        return any(collection == "jobs" for collection, _ in self.objects)

    def route_request(self, method, url, body):
        collection, _, name = url.path.partition("/namespaces/taugrid/")[2].partition("/")
        if method in ("POST", "PUT"):
            if "dryRun" not in url.query:
                self.objects[collection, body["metadata"]["name"]] = body | {"status": {"active": 1}}
            return 201, body
        if method == "DELETE":
            removed = self.objects.pop((collection, name))
            if collection == "jobs" and removed["status"].get("active"):
                self.deleted_running_jobs.append(name)
            return 200, {}
        if collection == "secrets" and name:
            return 200, {"data": self.secret_data}
        if collection == "statefulsets":
            return 200, {"items": [{"metadata": {"labels": {"app.kubernetes.io/instance": "harness"}}}]}
        if name == "retail-tools":
            return 200, {"status": {"readyReplicas": 1}}
        if not name:
            return 200, {"items": [item for key, item in self.objects.items() if key[0] == collection]}
        if (manifest := self.objects.get((collection, name))) is None:
            return 404, {"message": "not found"}
        if collection == "jobs":
            manifest["status"] = {"conditions": [{"type": "Complete", "status": "True"}]}
        return 200, manifest


class MockApiHandler(BaseHTTPRequestHandler):
    def handle_request(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        failure = server.failures.pop(0) if server.failures and server.has_job() else None
        if failure == "disconnect":
            return
        if failure == "rotation":
            server.token_file.write_text("second")
            failure = None
        if self.headers["authorization"] != f"Bearer {server.token_file.read_text()}":
            failure = 401
        if failure:
            status, payload = (failure if isinstance(failure, int) else 200), {"message": "failed"}
        else:
            status, payload = server.route_request(self.command, urlsplit(self.path), body)
        content = b"<html>" if failure == "html" else json.dumps(payload).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(content) + (failure == "truncated")))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = handle_request  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def api_server(tmp_path, monkeypatch, kubeconfig_path):
    monkeypatch.setattr(client, "_RETRY_DELAYS_SECONDS", [0] * 6)
    monkeypatch.setattr(controller, "_POLL_INTERVAL_SECONDS", 0)
    with MockApiServer(tmp_path) as server:
        version = "client.authentication.k8s.io/v1"
        credential = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "%s"}})
        code = f"print({credential!r} % open({str(server.token_file)!r}).read())"
        plugin = {"apiVersion": version, "command": sys.executable, "args": ["-IS", "-c", code]}
        kubeconfig = {
            "current-context": "mock",
            "clusters": [{"name": "mock", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "contexts": [{"name": "mock", "context": {"cluster": "mock", "user": "mock"}}],
            "users": [{"name": "mock", "user": {"exec": plugin}}],
        }
        kubeconfig_path.write_text(json.dumps(kubeconfig))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    file = tmp_path_factory.mktemp("sweep") / "study.yaml"
    settings = {"dataset": "fresh-retail", "num_tasks": 2}
    file.write_text(json.dumps({"matrix": {"agent": ["oracle"]}, "settings": settings}))
    return Sweep(file, directory=file.with_name("out"))


@pytest.mark.parametrize("failure", [*FAILURES, "rotation"])
def test_transient_api_failure_is_retried(failure, api_server, sweep):
    api_server.failures = [failure] * 2
    k8s.run_sweep(sweep)
    assert (api_server.failures, api_server.deleted_running_jobs, api_server.objects) == ([], [], {})


@pytest.mark.parametrize("failure", [*FAILURES, 400])
def test_persistent_api_failure_keeps_the_job_for_the_next_invocation(failure, api_server, sweep, capsys):
    # The API server recovers as soon as the retries are exhausted, so a deletion would succeed.
    api_server.failures = [failure] * {400: 1, 401: 5, 403: 5}.get(failure, 7)
    with pytest.raises((BadInput, Outage)):
        k8s.run_sweep(sweep)
    assert api_server.has_job()
    stderr = capsys.readouterr().err
    assert "re-attach" in stderr
    assert "--cancel" in stderr
    k8s.run_sweep(sweep)
    assert "which is already running" in capsys.readouterr().err
    assert (api_server.deleted_running_jobs, api_server.objects) == ([], {})
