"""The Kubernetes backend for sweeps. See docs/kubernetes.md."""

from taugrid.sweeps.k8s.backend import cancel_sweep, render_manifests, run_sweep

__all__ = ["cancel_sweep", "render_manifests", "run_sweep"]
