import os
import signal
from contextlib import ExitStack
from itertools import count

import pytest
from hypothesis import settings

import taugrid
from support.models import start_fake_models
from support.servers import TOKEN, start_tool_server
from support.service_detection import TESTS_DIRECTORY, needs_service
from taugrid.data.catalog import find_dataset

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# A background job starts with SIGINT ignored, which the subprocesses that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# These have the longest modules. Starting them first keeps every xdist worker busy until the end.
SLOW_DIRECTORIES = [
    "compose",
    "k8s",
    "real_vllm",
    "live",
    "manual",
    "reference",
    "limits",
    "robustness",
    "services",
]


def get_start_rank(item):
    matches = (item.path.is_relative_to(TESTS_DIRECTORY / name) for name in SLOW_DIRECTORIES)
    return [*matches, True].index(True)


@pytest.hookimpl(tryfirst=True)  # Before `-m` deselects tests.
def pytest_collection_modifyitems(items):
    items.sort(key=get_start_rank)
    for item in filter(needs_service, items):
        item.add_marker("service")


@pytest.fixture(autouse=True, scope="session")
def private_environment(tmp_path_factory):
    """Keep the developer's datasets, keys and endpoints out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            is_taugrid_setting = name.startswith("TAUGRID_") and not name.startswith("TAUGRID_TEST_")
            if is_taugrid_setting or name.startswith(("OPENAI_", "HOSTED_VLLM_", "ANTHROPIC_")):
                patch.delenv(name)
        patch.setenv("TAUGRID_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TAUGRID_MIRROR", "unset://127.0.0.1")  # No test may download a dataset.
        yield


@pytest.fixture(scope="session")
def fresh_retail():
    return find_dataset("fresh-retail")


@pytest.fixture
def models():
    with start_fake_models() as fake_models:
        yield fake_models


@pytest.fixture(scope="session")
def server_for(tmp_path_factory):
    """A function that returns a dataset's in-process tool server, starting it on first use."""
    with ExitStack() as stack:
        servers = {}

        def get_server(dataset, *, own_tasks=True):
            key = dataset.fingerprint, own_tasks and dataset.files["tasks.json"]
            if key not in servers:
                database = tmp_path_factory.mktemp("server") / "episodes.sqlite"
                servers[key] = stack.enter_context(start_tool_server([dataset], database))
            return servers[key]

        yield get_server


@pytest.fixture
def run_evaluation(server_for, tmp_path, monkeypatch):
    """`taugrid.run`, on a shared tool server, with no model probe and no retry delay."""
    monkeypatch.setenv("TAUGRID_TOKEN", TOKEN)
    run_numbers = count()

    def run_with_defaults(dataset="fresh-retail", **settings):
        defaults = {"save_to": tmp_path / f"run-{next(run_numbers)}", "probe": False, "retry_delay": 0}
        if "server" not in settings:
            defaults["server"] = server_for(find_dataset(str(dataset)), own_tasks=False).url
        return taugrid.run(dataset=dataset, **defaults | settings)

    return run_with_defaults
