"""The recorded cases, checked end to end through `taugrid serve` and `taugrid rescore`."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.reference import SHARED, needs_shared

DATASETS = ["tau1-retail", "tau2-retail", "tau1-airline", "tau2-airline", "tau2-telecom", "tau2-mock"]


@needs_shared
@pytest.mark.parametrize("name", DATASETS)
def test_every_binding_case_matches(name):
    process = subprocess.run(
        [
            sys.executable,
            SHARED / "tools" / "check_conformance.py",
            SHARED / "datasets" / name,
            SHARED / "conformance" / f"{name}.jsonl.gz",
            f"--command={Path(sys.executable).with_name('taugrid')}",
        ],
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stdout + process.stderr
