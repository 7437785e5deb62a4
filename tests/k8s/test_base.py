"""k8s/base and k8s/gpu on a real API server and controller manager."""

import json
import subprocess
import sys

import pytest

from k8s.namespace import Namespace
from support.servers import wait_until

DOMAINS = ("retail", "airline", "telecom")
INSTANCES = (*DOMAINS, "harness")
BASE_SERVICES = {
    *(f"{domain}-tools" for domain in DOMAINS),
    "harness-service",
    *(f"{instance}-db" for instance in INSTANCES),
}
COMPONENT_LABEL = "app.kubernetes.io/component"


def matches_selector(selector, labels):
    expressions = selector.get("matchExpressions", [])
    assert all(expression["operator"] == "In" for expression in expressions)
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        labels.get(expression["key"]) in expression["values"] for expression in expressions
    )


def is_traffic_allowed(policies, direction, pod_labels, peer_labels, port):
    """Evaluate the NetworkPolicies for a pod's "Ingress" from, or "Egress" to, a peer."""
    applicable_specs = [
        spec
        for spec in (policy["spec"] for policy in policies)
        if direction in spec["policyTypes"] and matches_selector(spec["podSelector"], pod_labels)
    ]
    return not applicable_specs or any(
        port in [entry["port"] for entry in rule.get("ports", [{"port": port}])]
        and any(
            "ipBlock" not in peer and matches_selector(peer.get("podSelector", {}), peer_labels)
            for peer in rule.get("from" if direction == "Ingress" else "to", [{}])
        )
        for spec in applicable_specs
        for rule in spec.get(direction.lower(), [])
    )


def test_gpu_overlay_creates_services_policies_and_secret_references(control_plane, tmp_path, subtests):
    namespace = Namespace(control_plane, tmp_path / "overlay", "gpu")
    names = BASE_SERVICES | {"agent-model", "user-model"}
    wait_until(lambda: len(namespace.list_objects("pods")) == len(names))
    pods = namespace.list_objects("pods")
    services = {
        service["metadata"]["name"]: service["spec"] for service in namespace.list_objects("services")
    }

    def get_selected_pod(service_name):
        selector = services[service_name]["selector"]
        (pod,) = [pod for pod in pods if selector.items() <= pod["metadata"]["labels"].items()]
        return pod

    with subtests.test("each Service selects one pod, which has a probe and resource requests"):
        assert set(services) == names
        for name in names:
            assert get_selected_pod(name)["metadata"]["name"].startswith(name)
            (container,) = get_selected_pod(name)["spec"]["containers"]
            assert container["ports"][0]["containerPort"] == services[name]["ports"][0]["targetPort"]
            assert "readinessProbe" in container
            assert {"cpu", "memory"} <= set(container["resources"]["requests"])

    with subtests.test("the namespace rejects a pod that may run as root"):
        result = namespace.run_kubectl("run", "unrestricted", "--image=taugrid:local", check=False)
        assert 'violates PodSecurity "restricted' in result.stderr

    with subtests.test("the network policies allow only the required connections"):
        policies = namespace.list_objects("networkpolicies")
        labels = {name: get_selected_pod(name)["metadata"]["labels"] for name in names}
        ports = {name: services[name]["ports"][0]["port"] for name in names}
        clients = labels | {"shard": {COMPONENT_LABEL: "shard"}, "unlabeled": {}}
        allowed_connections = {
            (client, name)
            for client, client_labels in clients.items()
            for name in names - {client}
            if is_traffic_allowed(policies, "Egress", client_labels, labels[name], ports[name])
            and is_traffic_allowed(policies, "Ingress", labels[name], client_labels, ports[name])
        }
        run_dependencies = [name for name in names if name.endswith(("-tools", "-model"))] + ["harness-db"]
        assert allowed_connections == {(f"{domain}-tools", f"{domain}-db") for domain in DOMAINS} | {
            (client, name) for client in ("harness-service", "shard") for name in run_dependencies
        }

    with subtests.test("make_secrets creates exactly the required Secrets, once, and prints no value"):
        assert namespace.list_objects("secrets") == []
        output = namespace.make_secrets()
        secrets = namespace.read_secrets()
        values = [value.decode() for data in secrets.values() for value in data.values()]
        assert len(set(values)) == len(values) == 3 * len(INSTANCES)
        assert not any(value in output + json.dumps(pods) for value in values)
        required_keys = {
            (reference["name"], reference["key"])
            for pod in pods
            for entry in pod["spec"]["containers"][0]["env"]
            if (reference := entry.get("valueFrom", {}).get("secretKeyRef")) and not reference.get("optional")
        }
        assert required_keys == {(name, key) for name, data in secrets.items() for key in data}
        namespace.make_secrets()
        assert namespace.read_secrets() == secrets


@pytest.mark.parametrize("kubeconfig", [None, "users: [{token: hunter2hunter2", "just text"])
def test_make_secrets_rejects_a_missing_or_malformed_kubeconfig(kubeconfig, kubeconfig_path):
    if kubeconfig:
        kubeconfig_path.write_text(kubeconfig)
    command = [sys.executable, "-m", "taugrid_services.make_secrets", "--namespace", "taugrid"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert "Set KUBECONFIG" in result.stderr
    assert "hunter2" not in result.stderr


def test_make_secrets_keeps_existing_values_in_compose_volumes(tmp_path):
    for name in ("retail-token", "retail-db"):
        (tmp_path / name).mkdir()
    (tmp_path / "retail-db/password").write_text("from-an-interrupted-start")
    subprocess.run([sys.executable, "-m", "taugrid_services.make_secrets", tmp_path], check=True)
    assert len((tmp_path / "retail-token/token").read_text()) == 64
    expected_url = "postgresql://taugrid:from-an-interrupted-start@retail-db/taugrid"
    assert (tmp_path / "retail-db/url").read_text() == expected_url
