"""Generate the tokens and database passwords of a deployment. Existing secrets are kept.

The secret NAME-token holds `token`. NAME-db holds the `password` and `url` of the PostgreSQL server NAME-db.
"""

import argparse
import os
import secrets
import sys
from pathlib import Path

from taugrid.util.errors import EXIT_BAD_INPUT, EXIT_INCOMPLETE, Outage
from taugrid.util.terminal import print_status
from taugrid_domains.kit.inputs import BadInput


def _build_secret_data(name: str, secret: str) -> dict[str, str]:
    if name.endswith("-token"):
        return {"token": secret}
    return {"password": secret, "url": f"postgresql://taugrid:{secret}@{name}/taugrid"}


def _write_if_missing(file: Path, text: str) -> str:
    """Write `text` atomically unless `file` exists, and return the file's content."""
    if not file.exists():
        temporary_file = file.with_suffix(".new")
        with temporary_file.open("w") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        temporary_file.chmod(0o644)  # Several users read it. Volume mounts control access.
        temporary_file.rename(file)
    return file.read_text().strip()


def create_volume_secrets(volumes_directory: Path) -> None:
    """Write the missing files in each NAME-token and NAME-db subdirectory, for Docker Compose."""
    for pattern, secret_key in (("*-token", "token"), ("*-db", "password")):
        for directory in volumes_directory.glob(pattern):
            secret = _write_if_missing(directory / secret_key, secrets.token_hex(32))
            for key, text in _build_secret_data(directory.name, secret).items():
                _write_if_missing(directory / key, text)


def create_kubernetes_secrets(namespace: str, context: str | None) -> None:
    """Create the missing Secrets in a Kubernetes namespace, using the kubeconfig `context`."""
    from taugrid.sweeps.k8s.client import Cluster
    from taugrid.sweeps.k8s.controller import owners

    cluster = Cluster(namespace, context)
    for name in (f"{owner}-{kind}" for owner in owners(cluster) for kind in ("token", "db")):
        if cluster.get("Secret", name):
            print(f"{name}: kept")
            continue
        values = _build_secret_data(name, secrets.token_hex(32))
        cluster.create(
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values}
        )
        print(f"{name}: made")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m taugrid_services.make_secrets", description=__doc__)
    target_group = parser.add_mutually_exclusive_group(required=True)
    target_group.add_argument(
        "volumes", nargs="?", type=Path, help="for Compose: a directory with one volume per secret"
    )
    target_group.add_argument(
        "--namespace", help="for Kubernetes: the namespace in which k8s/base is applied"
    )
    parser.add_argument("--context", help="the kubeconfig's context (default: the current one)")
    arguments = parser.parse_args()
    try:
        if arguments.volumes:
            create_volume_secrets(arguments.volumes)
        else:
            create_kubernetes_secrets(arguments.namespace, arguments.context)
    except (BadInput, Outage) as error:
        print_status(f"error: {error}")
        return EXIT_BAD_INPUT if isinstance(error, BadInput) else EXIT_INCOMPLETE
    return 0


if __name__ == "__main__":
    sys.exit(main())
