import asyncio
import threading
from contextlib import contextmanager

import pytest
from starlette.datastructures import Headers
from starlette.responses import JSONResponse

from support.servers import TOKEN, serve_app
from support.service import BlockingAgent, reply_as_customer, start_service
from support.shop_runs import CANCEL, build_shop_task, write_shop
from taugrid.data.catalog import find_dataset


@pytest.fixture(scope="session")
def shop_directory(tmp_path_factory):
    tasks = [build_shop_task(CANCEL, id=task_id) for task_id in ("a", "b/c", "d:[e]|f")]
    return write_shop(tmp_path_factory.mktemp("datasets") / "shop", *tasks)


@pytest.fixture(scope="session")
def shop(shop_directory):
    return find_dataset(str(shop_directory))


@pytest.fixture(scope="session")
def shop_env(shop, shop_directory, server_for):
    """A service with this environment has the dataset "shop", and a tool server for it."""
    return {
        "TAUGRID_DATA": str(shop_directory.parent),
        "TAUGRID_SERVERS": f"retail={server_for(shop).url}",
        "TAUGRID_SERVER_TOKEN_RETAIL": TOKEN,
    }


@pytest.fixture(scope="session")
def service(shop_env, tmp_path_factory):
    with start_service(tmp_path_factory.mktemp("service"), env=shop_env) as running:
        yield running


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "runs.sqlite")
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def start_test_service(shop_env, models, tmp_path):
    """Return a function that starts a service for this test only. The service may call `models`."""

    @contextmanager
    def start_with_defaults(*arguments, **env):
        env = shop_env | {"TAUGRID_ALLOWED_ENDPOINTS": models.url} | env
        with start_service(tmp_path, *arguments, env=env) as running:
            yield running

    return start_with_defaults


@pytest.fixture
def agent():
    """An agent model that completes one episode and blocks in the second."""
    blocking_agent = BlockingAgent(free=1)
    yield blocking_agent
    blocking_agent.release()


@pytest.fixture
def blocking_run_settings(models, agent):
    """The settings of a run that uses `agent`."""
    roles = models.configure_role("agent", agent) | models.configure_role("user", reply_as_customer)
    return roles | {"max_concurrency": 1, "probe": False, "retry_delay": 0, "max_retries": 0}


class ModelListServer:
    """Serves `models` and vLLM's /v1/models route."""

    def __init__(self, models):
        self.url = None
        self.request_headers = []
        self.entries = [
            {"id": "adapter", "parent": "base"},
            {"id": "base", "root": "Org/Base", "parent": None},
        ]
        self.may_respond = threading.Event()
        self.may_respond.set()
        self._models = models

    async def __call__(self, scope, receive, send):
        if scope.get("path") != "/v1/models":
            return await self._models(scope, receive, send)
        self.request_headers.append(Headers(scope=scope))
        await asyncio.to_thread(self.may_respond.wait, 60)
        return await JSONResponse({"data": self.entries})(scope, receive, send)


@pytest.fixture
def model_list_server(models):
    server = ModelListServer(models)
    with serve_app(server) as url:
        server.url = f"{url}/v1"
        yield server
