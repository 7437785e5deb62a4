"""The reference datasets, recorded cases and result files, which are not part of this repository."""

import gzip
import json
import os
from functools import cache
from pathlib import Path

import pytest

from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.runtime.executor import ToolExecutor

REPOSITORY = Path(__file__).parents[2]
SHARED = Path(os.environ.get("TAUGRID_TEST_SHARED", REPOSITORY.parent / "shared"))

needs_shared = pytest.mark.skipif(
    not (SHARED / "datasets").is_dir(),
    reason="needs the reference data in ../shared, or in the directory that TAUGRID_TEST_SHARED names",
)


@cache
def load_official_dataset(name):
    return Dataset.from_directory(SHARED / "datasets" / name)


@cache
def load_official_executor(name):
    return ToolExecutor(load_official_dataset(name))


def load_cases(name):
    with gzip.open(SHARED / "conformance" / f"{name}.jsonl.gz", "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def load_binding_cases(name):
    return [case for case in load_cases(name) if case["binding"]]
