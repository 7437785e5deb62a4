"""The manifests generated for a sweep, and the input that is rejected before any object is created."""

import json
import shutil
import subprocess
import sys

import pytest
import yaml

from k8s.namespace import Namespace
from support.cli import run_cli
from support.reference import REPOSITORY
from support.servers import find_free_port, wait_until
from taugrid.sweeps import k8s
from taugrid.sweeps.plan import Sweep
from taugrid.util.errors import Outage
from taugrid_domains.kit.inputs import BadInput

API_KEY = "sk-a-key-for-the-tests"
SERVED_MODEL = {"model": "hosted_vllm/org/model", "vllm": {}}
HOSTED_AGENT = {"agent_llm": "openai/agent"}
USES_MODEL_M = {"matrix": {"agent_llm": ["m"]}, "settings": {"user_llm": "m"}}


@pytest.fixture
def write_sweep(tmp_path):
    def write_file(**content):
        settings = {"dataset": "fresh-retail", "num_tasks": 1} | content.get("settings", {})
        content = {"matrix": {"agent": ["oracle"]}} | content | {"settings": settings}
        (tmp_path / "study.yaml").write_text(yaml.safe_dump(content))
        return tmp_path / "study.yaml"

    return write_file


def render_by_kind(file):
    return {manifest["kind"]: manifest for manifest in k8s.render_manifests(Sweep(file))}


def test_rendered_manifests_are_accepted_and_create_pods(control_plane, tmp_path, write_sweep):
    namespace = Namespace(control_plane, tmp_path / "overlay")
    study = yaml.safe_load((REPOSITORY / "examples/sweeps/qwen3.yaml").read_text())
    del study["matrix"]["dataset"]
    options = {
        "shards": 3,
        "cache_claim": "cache",
        "volumes": {"/adapters": "adapters"},
        "vllm_nodes": {"a": "b"},
    }
    file = write_sweep(
        **study | {"name": "Ünïcode, and long " * 9, "k8s": options | {"namespace": namespace.name}}
    )
    rendered = run_cli("sweep", file, "--backend=k8s", "--dry-run", cwd=tmp_path).stdout
    namespace.run_kubectl("apply", "--warnings-as-errors", "-f-", input=rendered)

    wait_until(lambda: len(namespace.list_objects("pods", "taugrid/sweep")) == 4 * 3 + 4)
    shards = namespace.list_objects("pods", "app.kubernetes.io/component=shard")
    indexes = [pod["metadata"]["labels"]["batch.kubernetes.io/job-completion-index"] for pod in shards]
    assert sorted(indexes) == sorted("012" * 4)
    servers = [
        pod["spec"]["containers"][0]
        for pod in namespace.list_objects("pods", "app.kubernetes.io/component=model")
    ]
    gpus = {server["args"][0]: server["resources"]["limits"]["nvidia.com/gpu"] for server in servers}
    assert gpus == {"Qwen/Qwen3-4B": "1", "Qwen/Qwen3-8B": "1", "Qwen/Qwen3-14B": "1", "Qwen/Qwen3-32B": "2"}


def test_unready_namespace_is_rejected(control_plane, tmp_path, write_sweep, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(control_plane.kubeconfig))
    with pytest.raises(BadInput, match="the namespace nowhere has no taugrid services"):
        k8s.run_sweep(Sweep(write_sweep(k8s={"namespace": "nowhere"})))
    namespace = Namespace(control_plane, tmp_path / "overlay")
    sweep = Sweep(write_sweep(k8s={"namespace": namespace.name}))
    with pytest.raises(BadInput, match=f"make_secrets --namespace {namespace.name}"):
        k8s.run_sweep(sweep)
    namespace.make_secrets()
    with pytest.raises(Outage, match="retail-tools is not ready"):
        k8s.run_sweep(sweep)
    with pytest.raises(BadInput, match="has no PersistentVolumeClaim weights"):
        k8s.run_sweep(Sweep(write_sweep(k8s={"namespace": namespace.name, "cache_claim": "weights"})))
    assert namespace.list_objects("configmaps,jobs", "taugrid/sweep") == []


def test_cluster_errors_report_invalid_credentials_or_the_unreachable_url(
    control_plane, kubeconfig_path, write_sweep
):
    kubeconfig = control_plane.kubeconfig.read_text()
    kubeconfig_path.write_text(kubeconfig.replace(control_plane.token, "another"))
    with pytest.raises(BadInput, match="Check your login"):
        k8s.cancel_sweep(Sweep(write_sweep()))
    kubeconfig_path.write_text(kubeconfig.replace(control_plane.url, f"https://127.0.0.1:{find_free_port()}"))
    with pytest.raises(Outage, match=r"the cluster at https://127.0.0.1:\d+ failed"):
        k8s.cancel_sweep(Sweep(write_sweep()))


@pytest.mark.parametrize(
    "content",
    [
        USES_MODEL_M | {"models": {"m": SERVED_MODEL | {"args": {"api_key": API_KEY}}}},
        USES_MODEL_M
        | {"models": {"m": {"model": "openai/m", "api_base": f"https://me:{API_KEY}@models.test/v1"}}},
        {"matrix": {"agent_llm_args": [{"extra_headers": {"X-Key": API_KEY}}]}, "settings": HOSTED_AGENT},
        {
            "matrix": {"agent": ["act"]},
            "settings": HOSTED_AGENT | {"agent_llm_args": json.dumps({"api_key": API_KEY})},
        },
    ],
)
def test_rendered_manifests_omit_api_keys(content, write_sweep):
    manifests = render_by_kind(write_sweep(**content))
    assert API_KEY not in json.dumps(manifests)
    assert manifests["Secret"]["stringData"] == {"sweep.yaml": "[hidden]"}


@pytest.mark.parametrize(("limit", "pod_count", "limit_per_pod"), [(64, 4, 16), (3, 3, 1)])
def test_max_concurrency_is_divided_among_pods(limit, pod_count, limit_per_pod, write_sweep):
    manifests = render_by_kind(
        write_sweep(**USES_MODEL_M, models={"m": SERVED_MODEL | {"max_concurrency": limit}})
    )
    assert manifests["Job"]["spec"]["parallelism"] == pod_count
    assert (
        yaml.safe_load(manifests["ConfigMap"]["data"]["sweep.yaml"])["models"]["m"]["max_concurrency"]
        == limit_per_pod
    )


def test_local_adapter_on_a_shared_volume_is_mounted_by_sub_path(write_sweep, tmp_path):
    (tmp_path / "adapters/custom").mkdir(parents=True)
    models = {"m": SERVED_MODEL, "tuned": {"base": "m", "lora": "./adapters/custom"}}
    file = write_sweep(**USES_MODEL_M, models=models, k8s={"volumes": {str(tmp_path.resolve()): "shared"}})
    (server,) = render_by_kind(file)["Deployment"]["spec"]["template"]["spec"]["containers"]
    (mount,) = [mount for mount in server["volumeMounts"] if mount.get("subPath") == "adapters/custom"]
    assert f"tuned={mount['mountPath']}" in server["args"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"k8s": {"shard": 2}}, 'Did you mean "shards"'),
        ({"k8s": {"shards": 0}}, "k8s: shards: .* greater than or equal to 1"),
        ({"k8s": {"namespace": "a/b"}}, "k8s: namespace"),
        ({"settings": {"policy": "huge.md"}}, "the ConfigMap limit is"),
        ({"settings": {"policy": "adapter/../huge.md"}}, "Use a normalized path"),
        ({"settings": {"policy": str(REPOSITORY / "README.md")}}, "cannot be recreated in a pod"),
        ({"settings": {"dataset": "custom"}}, "is a local directory, which pods cannot read"),
        ({"settings": {"dataset": "stored"}}, "the dataset stored is not in the default image"),
        (
            {"matrix": {"agent": ["agent.py:Bookkeeper"]}, "settings": HOSTED_AGENT},
            "is a local file, which pods cannot read",
        ),
        (
            USES_MODEL_M | {"models": {"m": SERVED_MODEL, "a": {"base": "m", "lora": "./adapter"}}},
            "k8s.volumes",
        ),
        (
            USES_MODEL_M | {"models": {"m": SERVED_MODEL | {"vllm": {"args": f"--hf-token {API_KEY}"}}}},
            "provider-keys",
        ),
        (
            USES_MODEL_M | {"models": {"m": {"model": "openai/m", "api_base": "http://localhost:1"}}},
            "pod itself",
        ),
        ({"servers": {"retail": "http://127.0.0.1:1"}}, "the retail tool server is at 127.0.0.1"),
        ({}, "Set KUBECONFIG"),
    ],
)
def test_sweep_that_cannot_run_on_a_cluster_is_rejected(
    content, message, write_sweep, tmp_path, fresh_retail, monkeypatch
):
    (tmp_path / "huge.md").write_text("Be kind. " * 120_000)
    (tmp_path / "adapter").mkdir()
    (tmp_path / "custom").mkdir()
    for name, data in fresh_retail.files.items():
        (tmp_path / "custom" / name).write_bytes(data)
    shutil.copytree(tmp_path / "custom", tmp_path / "data/stored")
    monkeypatch.setenv("TAUGRID_DATA", str(tmp_path / "data"))
    shutil.copy(REPOSITORY / "examples/custom_agent.py", tmp_path / "agent.py")
    with pytest.raises(BadInput, match=message):
        k8s.run_sweep(Sweep(write_sweep(**content)))


def test_failed_dataset_download_exits_with_a_retryable_status():
    command = [sys.executable, "-m", "taugrid.sweeps.k8s.datasets", "tau2-mock"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.splitlines()[1].startswith("error: ")
