import pytest

from k8s.control_plane import ControlPlane


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control-plane")).start_processes() as control_plane:
        yield control_plane


@pytest.fixture(autouse=True)
def kubeconfig_path(tmp_path, monkeypatch):
    """Points KUBECONFIG at a missing file, so that a test reaches only a cluster that it configures."""
    path = tmp_path / "kubeconfig"
    monkeypatch.setenv("KUBECONFIG", str(path))
    return path
