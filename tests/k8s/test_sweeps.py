"""End-to-end sweeps on a real control plane and a fake node.

The checks are subtests of one test, so that the services start only once.
"""

import asyncio
import json
import os
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import psycopg
import pytest
import yaml
from starlette.responses import Response

from k8s.kubelet import UNPULLABLE_IMAGE, FakeKubelet
from k8s.namespace import Namespace
from support.cli import COMMAND, run_cli
from support.models import build_error_response, start_fake_models, start_scripted_model
from support.reference import REPOSITORY, SHARED
from support.servers import wait_until
from taugrid.store.run_store import open_store
from taugrid.store.sweep_index import read_index

DATASETS = SHARED / "datasets"
ALL_KINDS = "jobs,deployments,replicasets,services,configmaps,secrets,pods"
INDEX_LABEL = "batch.kubernetes.io/job-completion-index"
FAILURE_COUNT_ANNOTATION = "batch.kubernetes.io/job-index-failure-count"
HF_TOKEN, API_KEY = "hf_a-token-for-the-tests", "sk-a-key-for-the-tests"
# Unless it is escaped, Kubernetes expands the reference in a pod's command.
NAME_WITH_VARIABLE = "small $(TAUGRID_DATABASE)"
POLICY = "Help the customer. Prices are in $, as in $$5 or $(HOME). 🛒\n"
FAULTS = {"rules": [{"kind": "garbled", "rate": 0.3}, {"kind": "lost_reply", "tools": "writes", "rate": 0.5}]}


class ModelProxy:
    """Serves the scripted model under the sweeps' model names. Agent requests wait while `should_block()`."""

    def __init__(self, server, scripted_model):
        self.server = server
        self.should_block = lambda: False
        self.blocked_count = 0
        self._scripted_model = scripted_model
        for name in ("org/small", "org/large", "tuned"):
            server.models[name] = self._handle_agent_request
        server.models["org/customer"] = lambda body: self._forward_request("user", body)

    async def _forward_request(self, role, body):
        async with httpx.AsyncClient(verify=False, trust_env=False, timeout=60) as http:
            response = await http.post(
                f"{self._scripted_model.url}/chat/completions", json=body | {"model": role}
            )
        return Response(response.content, response.status_code, media_type="application/json")

    async def _handle_agent_request(self, body):
        while self.should_block():
            self.blocked_count += 1
            await asyncio.sleep(0.05)
            self.blocked_count -= 1
        return await self._forward_request("agent", body)


class SweepCluster:
    """A namespace with running services, and the directory in which the `taugrid` command runs."""

    def __init__(self, namespace, node, models, directory):
        self.namespace = namespace
        self.node = node
        self.models = models
        self.directory = directory

    @property
    def store_url(self):
        return self.node.rewrite_addresses(self.read_secret("harness-db", "url"))

    def build_model_entry(self, name, **overrides):
        return {
            "model": f"hosted_vllm/org/{name}",
            "api_base": self.models.server.url,
            "vllm": {},
        } | overrides

    def write_sweep(self, name, **content):
        content["k8s"] = {"namespace": self.namespace.name, "shards": 1} | content.get("k8s", {})
        content["settings"] = {"dataset": "fresh-retail", "num_tasks": 2} | content.get("settings", {})
        path = self.directory / "sweeps" / f"{name}.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(yaml.safe_dump(content, sort_keys=False))
        return path

    def write_model_sweep(self, name, agent_models, **content):
        """Write a sweep with one stage per name in `agent_models`, and a shared user model."""
        models = {model: self.build_model_entry(model) for model in (*agent_models, "customer")}
        settings = {"user_llm": "customer"} | content.pop("settings", {})
        matrix = {"agent_llm": agent_models}
        return self.write_sweep(name, models=models, matrix=matrix, settings=settings, **content)

    def run_sweep(self, path, *arguments, env=None, **options):
        env = self.namespace.environment | (env or {})
        return run_cli("sweep", path, "--backend=k8s", *arguments, cwd=self.directory, env=env, **options)

    @contextmanager
    def start_sweep(self, path):
        """Run the command in the background, and yield its process."""
        with subprocess.Popen(
            [*COMMAND, "sweep", path, "--backend=k8s"],
            cwd=self.directory,
            env=os.environ | self.namespace.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def read_secret(self, name, key):
        return self.namespace.read_secrets()[name][key].decode()

    def list_pods(self, component, sweep_name):
        pods = self.node.list_pods(component)
        return [pod for pod in pods if f"-{sweep_name}-" in pod.labels["taugrid/sweep"]]

    def list_sweep_objects(self):
        return [item["metadata"]["name"] for item in self.namespace.list_objects(ALL_KINDS, "taugrid/sweep")]


def wait_while_running(process, condition):
    """Wait until `condition()` is true, and fail if `process` exits first."""
    wait_until(lambda: process.poll() is not None or condition())
    assert process.poll() is None, process.stderr.read()


def write_image_executables(directory):
    """Write a wrapper script for each executable that the container images provide."""
    directory.mkdir()
    commands = {
        "python": [sys.executable],
        "taugrid": COMMAND,
        "vllm": [sys.executable, str(Path(__file__).with_name("fake_vllm.py"))],
    }
    for name, command in commands.items():
        (directory / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        (directory / name).chmod(0o755)
    return directory


@pytest.fixture
def cluster(control_plane, tmp_path, fresh_retail):
    # The reference data replaces a download. Without it, the servers load only the generated datasets.
    overlay = (
        {}
        if DATASETS.is_dir()
        else {"components": [os.path.relpath(REPOSITORY / "k8s/offline", tmp_path / "overlay")]}
    )
    namespace = Namespace(control_plane, tmp_path / "overlay", **overlay)
    namespace.run_kubectl("scale", "deployment/retail-tools", "--replicas=2")
    namespace.run_kubectl(
        "create", "secret", "generic", "provider-keys", f"--from-literal=HF_TOKEN={HF_TOKEN}"
    )
    namespace.make_secrets()
    (tmp_path / "tasks.json").write_bytes(fresh_retail.files["tasks.json"])
    (tmp_path / "pods").mkdir()
    with ExitStack() as stack:
        scripted_model = stack.enter_context(start_scripted_model(tmp_path / "tasks.json"))
        models = ModelProxy(stack.enter_context(start_fake_models()), scripted_model)
        image_environment = {
            "PATH": str(write_image_executables(tmp_path / "bin")),
            "UPSTREAM": models.server.url,
            "TAUGRID_MIRROR": os.environ["TAUGRID_MIRROR"],
            "TAUGRID_DATA": str(DATASETS),
        }

        def should_schedule(labels):
            """Databases first: a server exits if its database is down, and the node restarts nothing."""
            component = labels["app.kubernetes.io/component"]
            is_required = labels.get("app.kubernetes.io/instance") in (None, "retail", "harness")
            ready_databases = [pod for pod in node.list_pods("database") if pod.ready]
            return is_required and (component == "database" or len(ready_databases) == 2)

        node = FakeKubelet(
            control_plane, namespace.name, tmp_path / "pods", image_environment, should_schedule
        )
        stack.enter_context(node.start_node())

        def are_servers_ready():
            servers = node.list_pods("tool-server") + node.list_pods("harness")
            assert not [pod.get_log_path().read_text() for pod in servers if pod.exit_code is not None]
            return sum(pod.ready for pod in servers) == 3

        wait_until(are_servers_ready)
        namespace.run_kubectl("rollout", "status", "deployment/retail-tools", "--timeout=120s")
        yield SweepCluster(namespace, node, models, tmp_path)


def read_outcomes(sweep_directory):
    """Return each episode's content, without timings, by run name, task id and trial."""
    outcomes = {}
    for entry in read_index(sweep_directory):
        with open_store(sweep_directory / entry.name) as store:
            for episode in store.load_results().episodes:
                calls = [(call.tool, call.fault, call.committed, call.content) for call in episode.ledger]
                texts = [getattr(step, "text", None) for step in episode.transcript]
                key = entry.name, episode.task_id, episode.trial
                outcomes[key] = episode.reward, episode.ending, calls, texts
    return outcomes


def test_k8s_backend_runs_sweeps_and_leaves_no_objects(cluster, subtests):
    for check in (
        check_services_accept_their_cluster_hostnames,
        check_disrupted_sweep_equals_a_local_sweep,
        check_model_load_failure_skips_only_its_stage,
        check_bad_input_fails_the_job_without_retries,
        check_image_pull_failure_is_reported,
        check_failing_shard_exhausts_its_retries,
        check_cancel_deletes_all_objects,
        check_init_container_provides_official_datasets,
    ):
        with subtests.test(check.__name__):
            cluster.models.should_block = lambda: False
            check(cluster)
            assert cluster.list_sweep_objects() == []


def check_services_accept_their_cluster_hostnames(cluster):
    def request_json(method, address, path, instance, **options):
        token = cluster.read_secret(f"{instance}-token", "token")
        headers = {"Host": address, "Authorization": f"Bearer {token}"}
        url = cluster.node.rewrite_addresses(f"http://{address}{path}")
        return httpx.request(method, url, headers=headers, timeout=120, **options).raise_for_status().json()

    assert "fresh-retail" in request_json("GET", "retail-tools:8700", "/info", "retail")["datasets"]
    settings = {"dataset": "fresh-retail", "agent": "oracle", "num_tasks": 2}
    run_id = request_json("POST", "harness-service:8600", "/runs", "harness", json=settings)["id"]

    def get_finished_run():
        run = request_json("GET", "harness-service:8600", f"/runs/{run_id}", "harness")
        return run["state"] not in ("queued", "running") and run

    assert wait_until(get_finished_run)["scored"] == 2


def check_disrupted_sweep_equals_a_local_sweep(cluster):
    namespace, models = cluster.namespace, cluster.models
    (cluster.directory / "policy.md").write_text(POLICY, encoding="utf-8")
    path = cluster.write_sweep(
        "study",
        models={
            NAME_WITH_VARIABLE: cluster.build_model_entry("small", max_concurrency=2),
            "large": cluster.build_model_entry("large", max_concurrency=2, args={"api_key": API_KEY}),
            "tuned": {"base": "large", "lora": "org/adapter"},
            "customer": cluster.build_model_entry("customer"),
        },
        matrix={"agent_llm": [NAME_WITH_VARIABLE, "large", "tuned"], "faults": ["none", "lossy.yaml"]},
        settings={"user_llm": "customer", "num_tasks": 3, "num_trials": 2, "policy": "../policy.md"},
        k8s={"shards": 2, "retries": 1},
    )
    path.with_name("lossy.yaml").write_text(yaml.safe_dump(FAULTS | {"time_scale": 0}))
    manifests = cluster.run_sweep(path, "--dry-run").stdout
    namespace.run_kubectl("apply", "--dry-run=server", "--warnings-as-errors", "-f-", input=manifests)

    with psycopg.connect(cluster.store_url, autocommit=True) as store, cluster.start_sweep(path) as process:

        def count_stored_episodes():
            query = "SELECT count(*) FROM run_episodes WHERE run_id LIKE 'study/%'"
            return store.execute(query).fetchone()[0]

        # Block both shards at their first request so that they start together, and again mid-episode.
        for should_block in (lambda: True, lambda: count_stored_episodes() >= 4):
            models.should_block = should_block
            wait_while_running(process, lambda: models.should_block() and models.blocked_count == 2)
        assert 4 <= count_stored_episodes() < 12
        killed, evicted = cluster.list_pods("shard", "study")
        killed.send_signal(signal.SIGKILL)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": evicted.name}}
        eviction_path = f"/api/v1/namespaces/{namespace.name}/pods/{evicted.name}/eviction"
        namespace.control_plane.api.post(eviction_path, json=eviction).raise_for_status()
        wait_until(lambda: killed.exit_code and evicted.exit_code)
        models.should_block = lambda: False
        process.send_signal(signal.SIGINT)
        assert "Add --cancel to stop it" in process.communicate()[1]
    assert API_KEY not in json.dumps(namespace.list_objects("configmaps,jobs,deployments,pods"))

    result = cluster.run_sweep(path)
    assert "which is already running" in result.stderr
    shards = cluster.list_pods("shard", "study")
    assert [pod.exit_code for pod in shards[2:]] == [0, 0, 0, 0]
    failure_counts = {
        pod.labels[INDEX_LABEL]: pod.manifest["metadata"]["annotations"][FAILURE_COUNT_ANNOTATION]
        for pod in shards[2:4]
    }
    assert failure_counts == {killed.labels[INDEX_LABEL]: "1", evicted.labels[INDEX_LABEL]: "0"}
    started_models = sorted(pod.command[2] for pod in cluster.list_pods("model", "study"))
    assert started_models == ["org/customer", "org/large", "org/small"]
    assert cluster.node.peak_pod_counts["model"] == 2

    local_directory = cluster.directory / "local"
    local_result = run_cli("sweep", path, "--save-to", local_directory, cwd=cluster.directory)
    outcomes = read_outcomes(cluster.directory / "runs/study")
    assert len(outcomes) == 36
    assert any(fault for _, _, calls, _ in outcomes.values() for _, fault, _, _ in calls)
    assert outcomes == read_outcomes(local_directory)
    assert result.stdout.replace("runs/study", str(local_directory)) == local_result.stdout
    assert any(
        POLICY.strip() in body["messages"][0]["content"] for body in models.server.requests["tuned"][:9]
    )
    for replica in cluster.node.list_pods("tool-server"):
        assert 'tool="' in httpx.get(f"http://127.0.0.1:{replica.port}/metrics").text

    pod_count = len(cluster.node.pods)
    cluster.run_sweep(path, "--save-to=again", env={"TAUGRID_DATABASE": cluster.store_url})
    assert len(cluster.node.pods) == pod_count
    assert read_outcomes(cluster.directory / "again") == outcomes


def check_model_load_failure_skips_only_its_stage(cluster):
    result = cluster.run_sweep(cluster.write_model_sweep("loading", ["broken", "small"]), status=1)
    assert "OSError: org/broken cannot be read with the token [hidden]" in result.stderr
    assert {run for run, _, _ in read_outcomes(cluster.directory / "runs/loading")} == {"small"}


def check_bad_input_fails_the_job_without_retries(cluster):
    # The pods cannot find this dataset, because the image custom:1 was never built with it.
    run_cli("generate", "retail", "--seed=5", "--num-tasks=4", "-o", cluster.directory / "data/custom")
    content = {"matrix": {"agent": ["oracle"]}, "settings": {"dataset": "custom"}}
    path = cluster.write_sweep(
        "rejected", **content, k8s={"image": "custom:1", "shards": 3, "parallelism": 1}
    )
    environment = {"TAUGRID_DATA": str(cluster.directory / "data")}
    result = cluster.run_sweep(path, env=environment, status=2)
    assert "exited with status 2" in result.stderr
    assert 'there is no dataset "custom"' in result.stderr

    # With no command attached, the pod failure policy fails the Job.
    namespace = cluster.namespace
    namespace.run_kubectl("apply", "-f-", input=cluster.run_sweep(path, "--dry-run", env=environment).stdout)
    namespace.run_kubectl("wait", "job", "--all", "--for=condition=Failed", "--timeout=120s")
    (job,) = namespace.list_objects("jobs")
    assert (job["status"]["failed"], job["status"]["conditions"][-1]["reason"]) == (1, "PodFailurePolicy")
    cluster.run_sweep(path, "--cancel", env=environment)


def check_image_pull_failure_is_reported(cluster):
    path = cluster.write_sweep("image", matrix={"agent": ["oracle"]}, k8s={"image": UNPULLABLE_IMAGE})
    assert (
        f"ImagePullBackOff: Back-off pulling {UNPULLABLE_IMAGE}" in cluster.run_sweep(path, status=2).stderr
    )


def check_failing_shard_exhausts_its_retries(cluster):
    cluster.models.server.models["org/down"] = [build_error_response(503, "overloaded")]
    settings = {"max_retries": 0, "probe": False}
    path = cluster.write_model_sweep("outage", ["down"], settings=settings, k8s={"retries": 0})
    result = cluster.run_sweep(path, status=1)
    assert "shard 0 exhausted its retries" in result.stderr
    assert "2 episodes have no score" in result.stderr


def check_cancel_deletes_all_objects(cluster):
    path = cluster.write_model_sweep("cancelled", ["small", "large"])
    cluster.models.should_block = lambda: True
    with cluster.start_sweep(path) as process:
        wait_while_running(process, lambda: cluster.models.blocked_count)
        path.write_text(path.read_text().replace("shards: 1", "shards: 2"))
        assert "an earlier version" in cluster.run_sweep(path, status=2).stderr
        assert "Cancelled" in cluster.run_sweep(path, "--cancel").stderr
        assert "was cancelled" in process.communicate()[1]
    cluster.models.should_block = lambda: False
    assert [pod.exit_code is not None for pod in cluster.list_pods("model", "cancelled")] == [True, True]
    assert "The sweep cancelled has no objects" in cluster.run_sweep(path, "--cancel").stderr


def check_init_container_provides_official_datasets(cluster):
    if not DATASETS.is_dir():
        pytest.skip("needs the reference data")
    matrix = {"dataset": ["retail", "tau1-retail"]}
    path = cluster.write_sweep("official", matrix=matrix, settings={"agent": "oracle"})
    path.write_text(path.read_text().replace("  dataset: fresh-retail\n", ""))
    cluster.run_sweep(path, env={"TAUGRID_DATA": str(DATASETS)})
    assert len(read_outcomes(cluster.directory / "runs/official")) == 4
    (pod,) = cluster.list_pods("shard", "official")
    assert pod.get_log_path("datasets").exists()
