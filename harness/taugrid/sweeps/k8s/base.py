"""Names of the objects that the manifests in k8s/base create or expect."""

from taugrid.sweeps.plan import Sweep

COMPONENT_LABEL = "app.kubernetes.io/component"
INSTANCE_LABEL = "app.kubernetes.io/instance"

DOMAINS = ("retail", "airline", "telecom")
"""The domains that have a tool server in the namespace."""

STORE_NAME = "harness-db"
"""The name of both the run store's Service and its Secret."""
STORE_POD = "harness-db-0"
STORE_PORT = 5432

PROVIDER_KEYS_SECRET = "provider-keys"
SETTINGS_CONFIG_MAP = "settings"


def get_tool_server_name(domain: str) -> str:
    return f"{domain}-tools"


def get_tool_server_url(domain: str) -> str:
    return f"http://{get_tool_server_name(domain)}:8700"


def get_token_secret_name(domain: str) -> str:
    return f"{domain}-token"


def list_required_domains(sweep: Sweep) -> list[str]:
    """Return the domains for which the sweep uses the namespace's tool servers.

    Any other domain uses its URL under `servers`, or else a tool server that each shard starts locally.
    """
    domains = {run.plan.dataset.domain for run in sweep.runs}.difference(sweep.file.servers)
    return [domain for domain in DOMAINS if domain in domains]
