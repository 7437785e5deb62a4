import pytest

from support.servers import find_free_port
from support.service import reply_as_customer
from support.shop_runs import CANCEL, build_shop_task
from taugrid import BadInput
from taugrid.runner.plan import build_run_plan
from taugrid.runner.settings import parse_settings

JUDGED_TASKS = [build_shop_task(CANCEL, nl_assertions=["It is polite."], reward_basis=["NL_ASSERTION"])]


@pytest.fixture
def resolve_models(shop_directory):
    def get_names_and_urls(**settings):
        plan = build_run_plan(parse_settings({"dataset": shop_directory, "tasks": JUDGED_TASKS, **settings}))
        return {role: (model.name, model.arguments.get("api_base")) for role, model in plan.models.items()}

    return get_names_and_urls


@pytest.fixture
def unreachable_urls(monkeypatch):
    """Point each role's server variable at a closed port, and return the URLs by role."""
    urls = {role: f"http://127.0.0.1:{find_free_port()}/{role}/v1" for role in ("agent", "user")}
    for role, url in urls.items():
        monkeypatch.setenv(f"TAUGRID_{role.upper()}_API_BASE", url)
    return urls


def test_run_without_model_flags_uses_discovered_models(
    run_evaluation, shop_directory, models, model_list_server, agent, monkeypatch
):
    agent.release()
    models.models["base"] = lambda request: (
        agent(request) if request.get("tools") else reply_as_customer(request)
    )
    monkeypatch.setenv("TAUGRID_AGENT_API_BASE", model_list_server.url)
    monkeypatch.setenv("TAUGRID_USER_API_BASE", model_list_server.url)
    monkeypatch.setenv("HOSTED_VLLM_API_KEY", "the-servers-key")
    results = run_evaluation(shop_directory, num_tasks=1)
    assert (results.info.agent_llm, results.info.user_llm) == ("hosted_vllm/base", "hosted_vllm/base")
    assert [episode.reward for episode in results.episodes] == [1]
    assert {headers["Authorization"] for headers in model_list_server.request_headers} == {
        "Bearer the-servers-key"
    }


def test_judge_defaults_to_user_model(resolve_models, unreachable_urls, model_list_server, monkeypatch):
    monkeypatch.setenv("TAUGRID_USER_API_BASE", model_list_server.url)
    discovered = ("hosted_vllm/base", model_list_server.url)
    assert resolve_models(agent_llm="gpt-4.1") == {
        "agent": ("gpt-4.1", None),
        "user": discovered,
        "judge": discovered,
    }


def test_named_vllm_model_uses_its_role_server_unless_api_base_is_set(resolve_models, unreachable_urls):
    names = {f"{role}_llm": f"hosted_vllm/{role}-adapter" for role in ("agent", "user", "judge")}
    assert [url for _, url in resolve_models(**names).values()] == [
        unreachable_urls["agent"],
        unreachable_urls["user"],
        unreachable_urls["user"],
    ]
    assert (
        resolve_models(**names, agent_llm_args={"api_base": unreachable_urls["user"]})["agent"][1]
        == unreachable_urls["user"]
    )


def test_unreachable_servers_do_not_affect_baselines_or_hosted_models(resolve_models, unreachable_urls):
    assert resolve_models(agent="oracle") == {}
    assert set(resolve_models(agent_llm="gpt-4.1", user_llm="gpt-4.1").values()) == {("gpt-4.1", None)}
    with pytest.raises(BadInput, match=r"(?s)TAUGRID_USER_API_BASE.*--profile gpu.*--user-llm"):
        resolve_models(agent_llm="gpt-4.1")


def test_discovery_rejects_ambiguous_model_list(resolve_models, model_list_server, monkeypatch):
    monkeypatch.setenv("TAUGRID_AGENT_API_BASE", model_list_server.url)
    model_list_server.entries = [{"id": "name", "root": "Org/Base"}, {"id": "alias", "root": "Org/Base"}]
    assert resolve_models(user="scripted")["agent"][0] == "hosted_vllm/name"
    model_list_server.entries = [{"id": "user"}, {"id": "agent"}]
    assert resolve_models(user="scripted")["agent"][0] == "hosted_vllm/agent"
    for entries, expected_message in [
        ([{"id": "x"}, {"id": "y"}], "x, y"),
        ([], "lists no models"),
        ([1], "not a list of models"),
    ]:
        model_list_server.entries = entries
        with pytest.raises(BadInput, match=expected_message):
            resolve_models(user="scripted")
