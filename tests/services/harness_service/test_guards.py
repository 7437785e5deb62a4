import httpx
import pytest

from support.cli import run_cli
from support.models import start_fake_models
from support.servers import TOKEN
from support.service import SERVICE_TOKEN, reply_as_customer
from taugrid.participants.registry import AGENTS, USERS
from taugrid.runner.model_config import ModelConfig
from taugrid.runner.settings import RunSettings
from taugrid_services.harness_service.model_restrictions import restrict_model
from taugrid_services.harness_service.validation import ALLOWED_SETTINGS

KEY = "sk-a-key-for-the-tests"


@pytest.fixture
def submit_rejected(service):
    """Return a function that submits a run, asserts that it is rejected, and returns the error."""

    def submit_and_get_detail(**settings):
        run_count = len(service.get("/runs", limit=1000)["runs"])
        response = service.api.post("/runs", json={"dataset": "shop", **settings})
        assert response.status_code == 422, (settings, response.text)
        assert len(service.get("/runs", limit=1000)["runs"]) == run_count
        assert KEY not in response.text
        return response.json()["detail"]

    return submit_and_get_detail


def test_every_route_rejects_missing_wrong_or_agent_credentials(service, server_for, shop, client):
    run = service.submit_run(agent="noop")
    service.wait_for_end(run)
    routes = [
        (method, path.format(run_id=run.removeprefix("/runs/"), task_id="a", trial=0))
        for path, methods in client.get(f"{service.url}/openapi.json").json()["paths"].items()
        for method in methods
        if path != "/healthz"
    ]
    assert len(routes) >= 10
    agent_key = server_for(shop).open_episode("a")["agent"]["url"].rsplit("/", 1)[1]
    wrong_credentials = [f"Bearer {token}" for token in (SERVICE_TOKEN[:-1], "é", TOKEN, agent_key)]
    for method, path in routes:
        assert service.api.request(method, path).status_code not in (401, 404), (method, path)
        for headers in [
            {},
            *({"Authorization": value.encode()} for value in [*wrong_credentials, f"Basic {SERVICE_TOKEN}"]),
        ]:
            for body in (b'{"dataset": "shop", "agent": "noop"}', b"{broken"):
                response = client.request(method, service.url + path, headers=headers, content=body)
                assert response.status_code == 401, (method, path, headers, body)


def test_health_and_openapi_are_public_and_list_allowed_settings(service, client):
    assert [client.get(service.url + path).status_code for path in ("/healthz", "/docs")] == [200, 200]
    operation = client.get(f"{service.url}/openapi.json").json()["paths"]["/runs"]["post"]
    assert set(operation["requestBody"]["content"]["application/json"]["schema"]["properties"]) == set(
        ALLOWED_SETTINGS
    )


def test_service_listens_on_loopback_and_checks_host_and_origin(service):
    assert httpx.URL(service.url).host == "127.0.0.1"
    assert service.api.get("/runs", headers={"Host": "harness:8600"}).status_code == 200
    assert service.api.get("/runs", headers={"Host": "other.example"}).status_code == 421
    assert service.api.get("/runs", headers={"Origin": "http://other.example"}).status_code == 403


def test_service_generates_token_when_unset(start_test_service, client):
    with start_test_service(TAUGRID_TOKEN="") as service:
        assert len(service.generated_token) >= 32
        assert service.get("/runs") == {"runs": []}
        assert client.get(f"{service.url}/runs", headers={"Authorization": "Bearer"}).status_code == 401


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["--servers", "retail"], "retail=http://"),
        (["--servers", "retial=http://127.0.0.1:1"], '"retail"'),
        (["--servers", "retail=http://127.0.0.1:1"], "TAUGRID_SERVER_TOKEN_RETAIL"),
        (["--database", "no/such/directory/runs.sqlite"], "--database"),
        (["--max-runs", "0"], "1 or more"),
    ],
)
def test_invalid_service_option_exits_with_hint(arguments, hint, tmp_path):
    assert hint in run_cli("service", "--port", 0, *arguments, status=2, cwd=tmp_path).stderr


def test_unlisted_setting_is_rejected(submit_rejected):
    unlisted = RunSettings.model_fields.keys() - ALLOWED_SETTINGS
    assert {
        "policy",
        "few_shot_displays_path",
        "save_to",
        "server",
        "verbose_logs",
        "agent_command",
    } <= unlisted
    for name in unlisted:
        flag = name.replace("_", "-")
        assert f"does not take --{flag}" in submit_rejected(agent="noop", **{name: "x"})
        assert f"does not take --{flag}" in submit_rejected(agent="noop", **{flag: "x"})


def test_submission_cannot_load_code(submit_rejected, tmp_path):
    marker_file, file = tmp_path / "imported", tmp_path / "custom.py"
    file.write_text(f"open({str(marker_file)!r}, 'w').close()\nclass Agent: ...")
    for wrappers in ("", "retry+", "context+retry+", "enhanced+"):
        for agent in (f"{file}:Agent", str(file), "json:JSONDecoder"):
            assert "the service has no agent" in submit_rejected(agent=wrappers + agent)
    assert "the service has no user" in submit_rejected(agent="noop", user=f"{file}:Agent")
    assert not marker_file.exists()


def test_submission_cannot_use_human_or_external_participant(submit_rejected):
    agents = [name for name, agent in AGENTS.items() if agent.interactive]
    users = [name for name, user in USERS.items() if user.interactive]
    assert "human" in agents and "human" in users
    for name in [*agents, "external", "retry+human"]:
        assert "the service has no agent" in submit_rejected(agent=name)
    for name in users:
        assert "the service has no user" in submit_rejected(agent="noop", user=name)


def test_submission_cannot_read_file_or_directory(submit_rejected, shop_directory, tmp_path):
    (faults := tmp_path / "faults.yaml").write_text("rules: [{kind: unavailable}]")
    assert "reads no file" in submit_rejected(agent="noop", tasks=str(shop_directory / "tasks.json"))
    assert "no preset" in submit_rejected(agent="noop", faults=str(faults))
    for dataset in (str(shop_directory), f"../{shop_directory.parent.name}/shop", ".", "~"):
        assert "reads no directory" in submit_rejected(agent="noop", dataset=dataset)


@pytest.mark.parametrize(
    "arguments",
    [
        {"aws_region_name": "x"},
        {"aws_bedrock_runtime_endpoint": "x"},
        {"vertex_location": "x"},
        {"custom_llm_provider": "vllm"},
        {"ssl_verify": "bundle.pem"},
        {"prompt_id": "x"},
        {"success_callback": ["x"]},
        {"fallbacks": [{"model": "x"}]},
        {"extra_body": {"api_base": "x"}},
        {"extra_body": {"chat_template": "{{ x }}"}},
        {"extra_body": {"chat_template_kwargs": {"chat_template": "{{ x }}"}}},
        {"temperature": [0]},
    ],
)
def test_unlisted_model_argument_is_rejected(submit_rejected, arguments):
    for role in ("agent", "user", "judge"):
        assert "takes only these" in submit_rejected(**{f"{role}_llm_args": arguments})


def test_submission_cannot_refer_to_environment(submit_rejected):
    for arguments in ({"stop": ["os.environ/HOME"]}, {"api_base": "os.environ/HOME"}):
        assert "environment" in submit_rejected(agent_llm_args=arguments)


def test_credential_is_rejected_and_not_echoed(submit_rejected, models):
    with_password = models.url.replace("//", f"//me:{KEY}@")
    for arguments in (
        {"api_key": KEY},
        {"extra_headers": {"X-Thing": KEY}},
        {"vertex_credentials": KEY},
        {"api_base": with_password},
        {"base_url": with_password.replace("http", "HTTP")},
        {"api_base": f"{models.url}?key={KEY}"},
    ):
        assert "stores none" in submit_rejected(agent="noop", judge_llm_args=arguments)
    assert "contains a URL" in submit_rejected(agent="noop", judge_llm=f"huggingface/{with_password}")


@pytest.mark.parametrize(
    "name",
    [
        "vllm/some/directory",
        "github_copilot/gpt-4o",
        "os.environ/HOME",
        "openai/os.environ/HOME",
        "bedrock/arn:aws:bedrock:region:1:model",
        "bedrock/model-arn:aws:bedrock:region:1:model",
        "bedrock/region/model",
        "vertex_ai/agent_engine/projects/p/locations/l",
        "gemini/../x",
        "unknown-model",
    ],
)
def test_model_name_cannot_choose_host_or_load_model(submit_rejected, name):
    assert "does not call" in submit_rejected(agent_llm=name, user="scripted")


@pytest.mark.parametrize(
    "name",
    [
        "gpt-4.1",
        "o4-mini",
        "anthropic/claude-sonnet-4-5",
        "openrouter/qwen/qwen3-32b:free",
        "bedrock/us.x-v1:0",
    ],
)
def test_hosted_model_is_unchanged(name):
    assert restrict_model(ModelConfig(name, {"temperature": 0}), []) == ModelConfig(name, {"temperature": 0})


def test_unlisted_endpoint_is_rejected(submit_rejected, models, shop):
    judged_task = shop.tasks["a"].model_dump() | {
        "evaluation_criteria": {"nl_assertions": ["It is polite."], "reward_basis": ["NL_ASSERTION"]}
    }
    hosted_models = {"agent_llm": "gpt-4.1", "user_llm": "gpt-4.1"}
    for role in ("agent", "user", "judge"):
        for argument in ("api_base", "base_url"):
            model = {f"{role}_llm": "openai/x", f"{role}_llm_args": {argument: models.url}}
            assert "TAUGRID_ALLOWED_ENDPOINTS" in submit_rejected(
                tasks=[judged_task], **hosted_models | model
            )
    # The judge inherits the user's model, but not its endpoint.
    assert "only for hosted_vllm" in submit_rejected(
        tasks=[judged_task],
        agent_llm="gpt-4.1",
        user_llm="anthropic/x",
        judge_llm_args={"api_base": models.url},
    )


def test_api_key_goes_only_to_operator_endpoint(start_test_service, models, agent, tmp_path):
    agent.release()
    keys = {"HOSTED_VLLM_API_KEY": KEY, "OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
    with (
        start_fake_models() as operator_models,
        start_test_service(TAUGRID_USER_API_BASE=operator_models.url, **keys) as service,
    ):
        models.models["agent"], operator_models.models["agent"], operator_models.models["user"] = (
            agent,
            agent,
            reply_as_customer,
        )
        settings = {"user_llm": "hosted_vllm/user", "num_tasks": 1, "probe": False}
        runs = [
            service.submit_run(agent_llm=name, agent_llm_args={"api_base": base}, **settings)
            for name, base in [
                ("hosted_vllm/agent", models.url),
                ("openai/agent", f"{models.url}/"),
                ("openai/agent", operator_models.url),
            ]
        ]
        assert [service.wait_for_end(run)["state"] for run in runs] == ["done"] * 3
        for name, base in [("anthropic/x", models.url), ("openai/x", f"{models.url}/../other")]:
            body = {"dataset": "shop", "agent_llm": name, "agent_llm_args": {"api_base": base}, **settings}
            assert service.api.post("/runs", json=body).status_code == 422
    sent_headers = [
        models.headers["agent"],
        operator_models.headers["agent"],
        operator_models.headers["user"],
    ]
    assert [
        {request_headers["Authorization"] for request_headers in headers} for headers in sent_headers
    ] == [
        {"Bearer EMPTY"},
        {"Bearer EMPTY"},
        {f"Bearer {KEY}"},
    ]
    stored_bytes = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"hosted_vllm/agent" in stored_bytes
    assert not any(secret.encode() in stored_bytes for secret in (KEY, TOKEN, SERVICE_TOKEN))


def test_invalid_settings_are_rejected_on_submission_with_hint(submit_rejected, service, shop):
    assert '"num_trials"' in submit_rejected(agent="noop", num_trails=2)
    assert 'no task "z"' in submit_rejected(agent="noop", task_ids=["z"])
    assert "num_trials" in submit_rejected(agent="noop", num_trials=0)
    assert "--faults" in submit_rejected(agent="noop", fault_intensity=2)
    assert "does not have this version" in submit_rejected(agent="noop", dataset="fresh-retail")
    assert "control character" in submit_rejected(
        agent="noop", tasks=[shop.tasks["a"].model_dump() | {"id": "\0"}]
    )
    for body in (b"", b"[]", b"{}", b"{broken", b'{"dataset": "shop", "timeout": NaN}'):
        assert service.api.post("/runs", content=body).status_code == 422
