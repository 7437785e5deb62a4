"""A temporary namespace with the manifests of k8s/ applied."""

import json
import os
import secrets
import subprocess
import sys

from k8s.containers import decode_secret_data
from support.reference import REPOSITORY


class Namespace:
    """Applies `k8s/<variant>` through an overlay, written to `directory`, with the fields in `overlay`."""

    def __init__(self, control_plane, directory, variant="base", **overlay):
        self.control_plane = control_plane
        self.name = f"test-{secrets.token_hex(4)}"
        self.environment = {"KUBECONFIG": str(control_plane.kubeconfig)}
        directory.mkdir()
        resources = [os.path.relpath(REPOSITORY / "k8s" / variant, directory.resolve())]
        kustomization = {"namespace": self.name, "resources": resources, **overlay}
        (directory / "kustomization.yaml").write_text(json.dumps(kustomization))
        self.run_kubectl("apply", "--kustomize", directory, "--warnings-as-errors")

    def run_kubectl(self, *arguments, **options):
        return self.control_plane.run_kubectl("--namespace", self.name, *arguments, **options)

    def list_objects(self, kinds, selector=""):
        result = self.run_kubectl("get", kinds, "--selector", selector, "--output=json")
        return json.loads(result.stdout)["items"]

    def read_secrets(self):
        """Return the decoded data of every Secret, by name."""
        return {
            secret["metadata"]["name"]: decode_secret_data(secret["data"])
            for secret in self.list_objects("secrets")
        }

    def make_secrets(self):
        """Run `make_secrets` on the namespace, and return its output."""
        command = [sys.executable, "-m", "taugrid_services.make_secrets", "--namespace", self.name]
        result = subprocess.run(command, env=os.environ | self.environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout + result.stderr
