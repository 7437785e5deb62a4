"""A real etcd, API server and controller manager on loopback. There is no scheduler, and no node."""

import json
import os
import secrets
import shutil
import ssl
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.postgres import skip_missing_dependency
from support.servers import find_free_port, wait_until

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")
CI_INSTALL_DIRECTORY = Path.home() / ".cache/taugrid-tests/kubernetes/bin"
CONTROLLERS = "job,deployment,replicaset,statefulset,serviceaccount,garbagecollector"


def find_programs():
    """Return the path of each of `PROGRAMS`, or skip the test if one is missing."""
    search_path = os.pathsep.join([*os.get_exec_path(), str(CI_INSTALL_DIRECTORY)])
    paths = {name: shutil.which(name, path=search_path) for name in PROGRAMS}
    if missing := [name for name in PROGRAMS if not paths[name]]:
        skip_missing_dependency(f"{', '.join(missing)}, which .ci/prepare installs")
    return paths


class ControlPlane:
    def __init__(self, directory):
        self.programs = find_programs()
        self.directory = directory
        self.port = find_free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.token = secrets.token_hex(16)
        self.kubeconfig = directory / "kubeconfig"
        self.certificate_path = directory / "certs/apiserver.crt"
        self.key_path = directory / "certs/apiserver.key"

    @property
    def client_options(self):
        """The keyword arguments for an httpx client of the API server."""
        return {
            "base_url": self.url,
            "headers": {"Authorization": f"Bearer {self.token}"},
            "verify": ssl.create_default_context(cafile=self.certificate_path),
            "timeout": 60,
            "trust_env": False,
        }

    def run_kubectl(self, *arguments, input=None, check=True):
        command = [self.programs["kubectl"], "--cache-dir", self.directory / "cache", *arguments]
        environment = os.environ | {"KUBECONFIG": str(self.kubeconfig)}
        result = subprocess.run(command, input=input, env=environment, capture_output=True, text=True)
        assert result.returncode == 0 or not check, result.stderr
        return result

    @contextmanager
    def _start_process(self, program, flags):
        command = [self.programs[program], *(f"--{name}={value}" for name, value in flags.items())]
        with (
            (self.directory / f"{program}.log").open("w") as log,
            subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log) as process,
        ):
            try:
                yield process
            finally:
                process.kill()

    def _write_credentials(self):
        private_key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self.directory / "accounts.key").write_bytes(private_key)
        (self.directory / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n")
        cluster = {"server": self.url, "certificate-authority": str(self.certificate_path)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(config))

    def _is_ready(self, *processes):
        assert all(process.poll() is None for process in processes), f"see the logs in {self.directory}"
        with suppress(OSError, httpx.TransportError), httpx.Client(**self.client_options) as api:
            return api.get("/readyz").is_success

    @contextmanager
    def start_processes(self):
        """Run the three processes for the duration of the block."""
        self._write_credentials()
        client_url, peer_url = (f"http://127.0.0.1:{find_free_port()}" for _ in range(2))
        etcd_flags = {
            "data-dir": "etcd",
            "listen-client-urls": client_url,
            "advertise-client-urls": client_url,
            "listen-peer-urls": peer_url,
        }
        server_flags = {
            "etcd-servers": client_url,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": self.port,
            "cert-dir": self.certificate_path.parent,
            "token-auth-file": "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-key-file": "accounts.key",
            "service-account-signing-key-file": "accounts.key",
            "service-account-issuer": "test",
            "service-cluster-ip-range": "10.0.0.0/22",
            "kubelet-preferred-address-types": "InternalIP",
        }
        manager_flags = {
            "kubeconfig": self.kubeconfig,
            "secure-port": 0,
            "leader-elect": "false",
            "controllers": CONTROLLERS,
        }
        with ExitStack() as stack:
            etcd = stack.enter_context(self._start_process("etcd", etcd_flags))
            server = stack.enter_context(self._start_process("kube-apiserver", server_flags))
            wait_until(lambda: self._is_ready(etcd, server))
            stack.enter_context(self._start_process("kube-controller-manager", manager_flags))
            self.api = stack.enter_context(httpx.Client(**self.client_options))
            yield self
