"""Personas change how the customer talks, and nothing else."""

from collections import Counter
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import taugrid
from support.cli import run_cli as command
from support.shop_runs import CANCEL, STOP, build_shop_task, write_shop
from taugrid import BadInput
from taugrid.participants.users.personas import draw_persona, parse_personas
from taugrid.participants.users.typos import inject_typos

KINDS = parse_personas("all")
USER_TEXT = "kindly arrange things quickly because otherwise everything becomes terribly awkward"


@pytest.fixture
def run_conversation(run_evaluation, models, tmp_path):
    def run(edition="fresh", **settings):
        shop = write_shop(
            tmp_path / edition,
            build_shop_task(CANCEL, id="0"),
            build_shop_task(CANCEL, id="1"),
            edition=edition,
        )
        user = models.configure_role(
            "user", lambda request: STOP if len(request["messages"]) > 2 else USER_TEXT
        )
        return run_evaluation(shop, agent="oracle", **user | settings)

    return run


@pytest.mark.parametrize("edition", ["fresh", "tau1", "tau2"])
def test_persona_is_in_the_user_prompt_and_the_run_is_labelled(run_conversation, models, edition):
    results = run_conversation(edition, persona="other-language:Swahili")
    assert all("in Swahili" in request["messages"][0]["content"] for request in models.requests["user"])
    assert "persona: other-language:Swahili" in results.info.labels
    assert [(item.persona, item.reward) for item in results.episodes] == [("other-language:Swahili", 1)] * 2


def test_none_is_the_plain_user(run_conversation, models):
    plain = run_conversation(max_concurrency=1).info.settings
    requests = list(models.requests.pop("user"))
    assert run_conversation(persona="none", max_concurrency=1).info.settings == plain
    assert models.requests["user"] == requests


def test_each_task_gets_every_persona_and_metrics_are_grouped_by_it(run_conversation, tmp_path):
    results = run_conversation(persona="all", num_trials=len(KINDS))
    assert Counter((item.task_id, item.persona) for item in results.episodes) == {
        (task_id, kind): 1 for task_id in "01" for kind in KINDS
    }
    assert taugrid.metrics(results)["by_persona"].keys() == set(KINDS)
    assert "rambling  " in command("metrics", results.source, "--details").stdout
    command("report", results.source, "-o", tmp_path / "page.html")
    assert "<th>persona</th>" in (tmp_path / "page.html").read_text()


def test_persona_cannot_change_in_a_resumed_run(run_conversation):
    with pytest.raises(BadInput, match='persona: was "terse", is now "upset"'):
        run_conversation(persona="upset", save_to=run_conversation(persona="terse").source)


@pytest.mark.parametrize("language", ["हिन्दी", "Portuguese (Brazil)"])
def test_language_may_be_named_as_people_write_it(language):
    assert language in draw_persona(parse_personas(f"other-language:{language}"), 0, "0", 0).prompt


def test_wordings_follow_the_seed():
    def prompts(seed):
        return [draw_persona(["mixed-languages"], seed, str(task_id), 0).prompt for task_id in range(20)]

    assert prompts(1) == prompts(1) != prompts(2)
    assert len(set(prompts(1))) > 5


def test_agent_sees_typos_and_the_users_model_does_not(run_conversation, models):
    received_text = [
        item.transcript[1].text for item in run_conversation(persona="typos", num_trials=3).episodes
    ]
    assert any(text != USER_TEXT for text in received_text)
    assert all(len(text.split()) == len(USER_TEXT.split()) for text in received_text)
    later = [request["messages"] for request in models.requests["user"] if len(request["messages"]) > 2]
    assert {messages[2]["content"] for messages in later} == {USER_TEXT}


@given(st.integers())
def test_typos_spare_identifiers_and_the_tasks_own_words(seed):
    text = (
        "#W1234567 yusuf_rossi_9620 yusuf.rossi@example.com Yusuf 19122 $1,204.50 ###STOP### black, mistake."
    )
    assert inject_typos(text, {"black", "mistake"}, Random(seed)) == text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"persona": "tesre"}, 'Did you mean "terse"'),
        ({"persona": "terse:German"}, "take a language"),
        ({"persona": "terse"}, "needs a model for the user"),
    ],
)
def test_persona_that_cannot_apply_is_rejected(run_evaluation, settings, message):
    with pytest.raises(BadInput, match=message):
        run_evaluation(agent="oracle", **settings)
