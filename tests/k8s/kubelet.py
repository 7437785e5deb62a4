"""A fake node that runs one namespace's pods as local processes and reports their status."""

import asyncio
import os
import signal
import ssl
import threading
from collections import defaultdict
from concurrent.futures import Future
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import psycopg
from aiohttp import web

from k8s.containers import MissingSourceError, resolve_container
from k8s.network import ServiceProxy
from support.postgres import start_postgres
from support.servers import find_free_port

UNPULLABLE_IMAGE = "no-such-image"


@dataclass
class Pod:
    manifest: dict
    directory: Path
    port: int = field(default_factory=find_free_port)
    ready: bool = False
    process: asyncio.subprocess.Process | None = None
    exit_code: int | None = None
    command: list[str] | None = None
    environment: dict[str, str] | None = None
    deletion_requested: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def name(self):
        return self.manifest["metadata"]["name"]

    @property
    def labels(self):
        return self.manifest["metadata"]["labels"]

    @property
    def container(self):
        return self.manifest["spec"]["containers"][0]

    def get_log_path(self, container=None):
        return self.directory / f"{container or self.container['name']}.log"

    def send_signal(self, signal_number):
        if self.process and self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal_number)


def build_container_status(container, state, **overrides):
    identity = {"name": container["name"], "image": container["image"], "imageID": ""}
    return identity | {"ready": False, "restartCount": 0, "state": state} | overrides


class FakeKubelet:
    def __init__(self, control_plane, namespace, directory, image_environment, should_schedule):
        """`should_schedule(labels)` selects the pods that run on this node. The others stay pending."""
        self.pods = {}
        self.peak_pod_counts = defaultdict(int)
        """The highest number of concurrent pods of each component."""
        self._control_plane, self._node_name, self._directory = control_plane, namespace, directory
        self._image_environment, self._should_schedule = image_environment, should_schedule
        self._namespace_path = f"/api/v1/namespaces/{namespace}"
        self._active_pod_names = set()

    def list_pods(self, component):
        pods = list(self.pods.values())
        return [pod for pod in pods if pod.labels["app.kubernetes.io/component"] == component]

    def rewrite_addresses(self, text):
        """Replace Service addresses with loopback addresses. Callable from any thread."""

        async def rewrite_in_loop():
            return self._proxy.rewrite_addresses(text)

        return asyncio.run_coroutine_threadsafe(rewrite_in_loop(), self._loop).result()

    async def _read_object(self, collection, name):
        response = await self._api.get(f"{self._namespace_path}/{collection}/{name}")
        return None if response.status_code == 404 else response.raise_for_status().json()

    async def _list_endpoints(self, name, port):
        spec = (await self._read_object("services", name) or {}).get("spec", {})
        target_ports = [entry["targetPort"] for entry in spec.get("ports", []) if entry["port"] == port]
        return [
            pod.port
            for pod in self.pods.values()
            if pod.ready and target_ports and spec["selector"].items() <= pod.labels.items()
            if target_ports[0] in pod.container["ports"][0].values()
        ]

    async def _report_status(self, pod, phase, *containers, init=False):
        status = {
            "phase": phase,
            "initContainerStatuses" if init else "containerStatuses": containers,
            "conditions": [{"type": "Ready", "status": str(pod.ready)}],
        }
        headers = {"Content-Type": "application/strategic-merge-patch+json"}
        path = f"{self._namespace_path}/pods/{pod.name}/status"
        response = await self._api.patch(path, json={"status": status}, headers=headers)
        assert response.status_code in (200, 404), response.text

    async def _wait_for_container_config(self, pod, spec, init):
        while not pod.deletion_requested.is_set():
            try:
                if UNPULLABLE_IMAGE not in spec["image"]:
                    return await resolve_container(
                        pod.manifest, spec, pod.directory, self._read_object, self._proxy.rewrite_addresses
                    )
                waiting = {"reason": "ImagePullBackOff", "message": f"Back-off pulling {spec['image']}"}
            except MissingSourceError as error:
                waiting = {"reason": "CreateContainerConfigError", "message": str(error)}
            await self._report_status(
                pod, "Pending", build_container_status(spec, {"waiting": waiting}), init=init
            )
            await asyncio.sleep(0.5)
        return None

    async def _run_postgres(self, pod, container):
        """Emulate the postgres image's entry point with the host's PostgreSQL."""
        user, password = (container.environment[f"POSTGRES_{name}"] for name in ("USER", "PASSWORD"))
        with ExitStack() as stack:
            server = await asyncio.to_thread(stack.enter_context, start_postgres())
            with psycopg.connect(server.get_url("postgres"), autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {user}")
                connection.execute(f"ALTER USER {user} PASSWORD '{password}'")
            pod.port, pod.ready = server.port, True
            await self._report_status(
                pod, "Running", build_container_status(pod.container, {"running": {}}, ready=True)
            )
            await pod.deletion_requested.wait()
        return 0

    async def _probe_readiness(self, pod):
        await self._report_status(pod, "Running", build_container_status(pod.container, {"running": {}}))
        if probe := pod.container.get("readinessProbe"):
            async with httpx.AsyncClient(trust_env=False) as http:
                while not pod.ready:
                    await asyncio.sleep(0.2)
                    with suppress(httpx.TransportError):
                        url = f"http://127.0.0.1:{pod.port}{probe['httpGet']['path']}"
                        pod.ready = (await http.get(url)).is_success
        pod.ready = True
        await self._report_status(
            pod, "Running", build_container_status(pod.container, {"running": {}}, ready=True)
        )

    async def _run_container(self, pod, spec, init=False):
        if not (container := await self._wait_for_container_config(pod, spec, init)):
            return 137
        if spec["image"].startswith("postgres:"):
            return await self._run_postgres(pod, container)
        replacements = {"0.0.0.0": "127.0.0.1"} | {
            str(port["containerPort"]): str(pod.port) for port in spec.get("ports", [])
        }
        pod.command, pod.environment = container.command, container.environment
        with pod.get_log_path(spec["name"]).open("w") as log:
            pod.process = await asyncio.create_subprocess_exec(
                *(replacements.get(argument, argument) for argument in container.command),
                env=self._image_environment | {"POD_PORT": str(pod.port)} | container.environment,
                cwd=container.working_directory,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        probe_task = None if init else self._tasks.create_task(self._probe_readiness(pod))
        try:
            if pod.deletion_requested.is_set():
                pod.send_signal(signal.SIGTERM)
            exit_code = await pod.process.wait()
        finally:
            pod.send_signal(signal.SIGKILL)
            await pod.process.wait()
            if probe_task:
                probe_task.cancel()
                await asyncio.wait([probe_task])
        return exit_code if exit_code >= 0 else 128 - exit_code

    async def _run_pod(self, pod):
        pod.directory.mkdir()
        for spec in pod.manifest["spec"].get("initContainers", []):
            exit_code = await self._run_container(pod, spec, init=True)
            status = build_container_status(spec, {"terminated": {"exitCode": exit_code}})
            await self._report_status(pod, "Failed" if exit_code else "Pending", status, init=True)
            if exit_code:
                break
        else:
            exit_code = await self._run_container(pod, pod.container)
            pod.ready, terminated = False, {"terminated": {"exitCode": exit_code}}
            if pod.manifest["spec"]["restartPolicy"] == "Always" and not pod.deletion_requested.is_set():
                waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
                crashed = build_container_status(pod.container, waiting, lastState=terminated, restartCount=1)
                await self._report_status(pod, "Running", crashed)
            else:
                await self._report_status(
                    pod,
                    "Failed" if exit_code else "Succeeded",
                    build_container_status(pod.container, terminated),
                )
        pod.exit_code = exit_code
        await pod.deletion_requested.wait()
        self._active_pod_names.discard(pod.name)
        await self._api.delete(f"{self._namespace_path}/pods/{pod.name}", params={"gracePeriodSeconds": 0})

    async def _sync_pods(self):
        for manifest in (await self._api.get(f"{self._namespace_path}/pods")).json()["items"]:
            metadata = manifest["metadata"]
            name, is_terminating = metadata["name"], "deletionTimestamp" in metadata
            if pod := self.pods.get(name):
                if is_terminating and not pod.deletion_requested.is_set():
                    pod.deletion_requested.set()
                    pod.send_signal(signal.SIGTERM)
            elif not is_terminating and self._should_schedule(metadata["labels"]):
                binding = {"metadata": {"name": name}, "target": {"name": self._node_name}}
                response = await self._api.post(f"{self._namespace_path}/pods/{name}/binding", json=binding)
                if response.is_success:
                    pod = self.pods[name] = Pod(manifest, self._directory / name)
                    self._active_pod_names.add(name)
                    component = pod.labels["app.kubernetes.io/component"]
                    active_count = sum(
                        other.name in self._active_pod_names for other in self.list_pods(component)
                    )
                    self.peak_pod_counts[component] = max(self.peak_pod_counts[component], active_count)
                    self._tasks.create_task(self._run_pod(pod))

    async def _serve_log(self, request):
        pod = self.pods[request.match_info["pod"]]
        return web.Response(text=pod.get_log_path(request.match_info["container"]).read_text())

    async def _forward_port(self, request):
        """Channel 0 carries the data and channel 1 errors. Each starts with the port number."""
        pod, port = self.pods[request.match_info["pod"]], int(request.query["port"])
        assert port == pod.container["ports"][0]["containerPort"]
        reader, writer = await asyncio.open_connection("127.0.0.1", pod.port)
        websocket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"], max_msg_size=0)
        await websocket.prepare(request)
        for channel in (b"\0", b"\1"):
            await websocket.send_bytes(channel + port.to_bytes(2, "little"))

        async def relay_responses():
            with suppress(OSError):
                while data := await reader.read(1 << 16):
                    await websocket.send_bytes(b"\0" + data)
            await websocket.close()

        self._tasks.create_task(relay_responses())
        async for message in websocket:
            writer.write(message.data[1:])
        writer.close()
        return websocket

    async def _register_node(self, stack):
        """Register as a node, and serve the API server's log and port-forward requests."""
        app = web.Application()
        app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", self._serve_log)
        app.router.add_get("/portForward/{namespace}/{pod}", self._forward_port)
        runner = web.AppRunner(app, shutdown_timeout=0.1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._control_plane.certificate_path, self._control_plane.key_path)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": runner.addresses[0][1]}},
        }
        node = {"metadata": {"name": self._node_name}, "status": status}
        (await self._api.post("/api/v1/nodes", json=node)).raise_for_status()

    async def _run_node(self, started):
        self._loop, self._task = asyncio.get_running_loop(), asyncio.current_task()
        async with AsyncExitStack() as stack:
            self._api = await stack.enter_async_context(
                httpx.AsyncClient(**self._control_plane.client_options)
            )
            await self._register_node(stack)
            self._tasks = await stack.enter_async_context(asyncio.TaskGroup())
            self._proxy = ServiceProxy(self._list_endpoints, self._tasks.create_task)
            started.set()
            while True:
                await self._sync_pods()
                await asyncio.sleep(0.2)

    @contextmanager
    def start_node(self):
        started, stopped = threading.Event(), Future()

        def run_event_loop():
            try:
                asyncio.run(self._run_node(started))
            except asyncio.CancelledError:
                stopped.set_result(None)
            except Exception as error:
                stopped.set_exception(error)
            started.set()

        threading.Thread(target=run_event_loop, daemon=True).start()
        started.wait()
        try:
            yield self
        finally:
            if not stopped.done():
                self._loop.call_soon_threadsafe(self._task.cancel)
            stopped.result()
