"""Custom Python agents."""

import json
import textwrap

import pytest

from support.cli import run_cli, run_cli_json
from support.models import build_tool_calls
from support.reference import REPOSITORY
from support.todo_dataset import CREATE, STOP, build_task, get_turns, write_todo_dataset
from taugrid import BadInput

EXAMPLE = REPOSITORY / "examples" / "custom_agent.py"


def write_agent(directory, body, imports="import taugrid"):
    """The body starts on line 4."""
    path = directory / "mine.py"
    path.write_text(
        f"{imports}\nclass Mine:\n    async def reply(self, view):\n{textwrap.indent(body, ' ' * 8)}\n"
    )
    return f"{path}:Mine"


@pytest.mark.parametrize("wrapper", ["", "enhanced+"])
def test_example_solves_a_task(run_evaluation, models, tmp_path, wrapper):
    roles = models.configure_role("agent", [build_tool_calls(CREATE), "Done."]) | models.configure_role(
        "user", ["Hello.", STOP]
    )
    assert (
        run_evaluation(write_todo_dataset(tmp_path), agent=f"{wrapper}{EXAMPLE}:Bookkeeper", **roles)
        .episodes[0]
        .reward
        == 1
    )
    assert models.requests["agent"][1]["messages"][0]["content"].endswith("already made: create_task.")


def test_agent_without_model_gets_the_llm_user_and_never_sees_the_task(run_evaluation, models, tmp_path):
    agent = write_agent(tmp_path, "return taugrid.Turn(repr(view))")
    run = run_evaluation(
        write_todo_dataset(tmp_path), agent=agent, **models.configure_role("user", ["Hello.", STOP])
    )
    assert (run.info.agent_llm, run.info.user) == (None, "llm")
    seen = get_turns(run.episodes[0])[0].text
    assert "Hello." in seen
    assert "secret" not in seen
    assert "Repot" not in seen


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class Mine(:", r"mine.py, line 1: SyntaxError"),
        ("\nimport no_such_library", r"mine.py, line 2: ModuleNotFoundError"),
        ("import json\njson.loads('{')", r"mine.py, line 2: JSONDecodeError"),
        ("raise SystemExit(3)", r"mine.py, line 1: SystemExit"),
        ("class Mien:\n  reply = 1", 'no class "Mine". Did you mean "Mien"'),
        ("class Mine:\n  def reply(self, view): ...", r"mine.py, line 2: Mine needs a method `async def"),
        (
            "class Mine:\n  def __init__(self, a, b): ...\n  async def reply(self, view): ...",
            "needs 2 arguments",
        ),
    ],
)
def test_load_error_names_the_file_and_line(run_evaluation, tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(BadInput, match=message):
        run_evaluation(write_todo_dataset(tmp_path), agent=f"{tmp_path}/mine.py:Mine", user="scripted")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nowhere.at_all:A", 'no module "nowhere.at_all"'),
        ("gone.py:A", "cannot read"),
        ("a.py", "names no class"),
    ],
)
def test_unresolvable_name_is_rejected(run_evaluation, tmp_path, name, message):
    with pytest.raises(BadInput, match=message):
        run_evaluation(write_todo_dataset(tmp_path), agent=name, user="scripted")


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("return {}['key']", "line 4: KeyError: 'key'"),
        ("return 'Hello.'", "line 3: reply returned str"),
        ("return taugrid.Turn(calls=['look'])", "line 3: reply returned a Turn that is not valid: calls.0"),
        (
            "return taugrid.Turn(calls=[taugrid.ToolCall('a', {'b': {1}})])",
            "line 3: reply returned a Turn that",
        ),
    ],
)
def test_exception_fails_its_episode_and_names_the_line(run_evaluation, tmp_path, body, problem):
    episode = run_evaluation(
        write_todo_dataset(tmp_path), agent=write_agent(tmp_path, body), user="scripted"
    ).episodes[0]
    assert (episode.ending, episode.reward, len(episode.transcript)) == ("agent_error", 0, 2)
    assert f"mine.py, {problem}" in episode.problem


def test_key_in_an_exception_is_not_stored(run_evaluation, models, tmp_path):
    agent = write_agent(tmp_path, "raise ValueError('refused: sk-0123456789')")
    episode = run_evaluation(
        write_todo_dataset(tmp_path),
        agent=agent,
        **models.configure_role("user", ["Hi."], api_key="sk-0123456789"),
    ).episodes[0]
    assert episode.problem.endswith("ValueError: refused: [hidden]")


def test_exception_spares_other_episodes_and_an_edit_rejects_the_resume(tmp_path):
    tasks = [build_task("0"), build_task("1", user_scenario={"instructions": "Trouble."}), build_task("2")]
    (tmp_path / "phrases.py").write_text("GOODBYE = 'Goodbye.'")
    body = "assert 'Trouble' not in view.messages[-1].text\nreturn taugrid.Turn(GOODBYE)"
    write_agent(tmp_path, body, imports="import taugrid; from phrases import GOODBYE; print('loading')")
    arguments = [
        "run",
        "-d",
        write_todo_dataset(tmp_path, tasks=tasks),
        "--agent=mine:Mine",
        "--user=scripted",
        "--save-to=run",
    ]

    process = run_cli(*arguments, "--json", cwd=tmp_path)
    assert "mine.py, line 4: AssertionError" in process.stderr
    assert json.loads(process.stdout)["endings"] == {"user_stop": 2, "agent_error": 1}

    (tmp_path / "phrases.py").write_text("GOODBYE = 'Farewell, then.'")
    assert "agent: the content has changed" in run_cli(*arguments, cwd=tmp_path, status=2).stderr
    assert run_cli_json("metrics", tmp_path / "run")["scored"] == 3
