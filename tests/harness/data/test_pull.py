import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support.checkouts import COMMIT, TAU2, serve_mirror, write_checkouts
from taugrid.cli.main import main
from taugrid.data.catalog import find_dataset
from taugrid.data.upstream import pins, pull
from taugrid.util.retry import RetryPolicy
from taugrid_domains.kit.inputs import BadInput

POLICY = "data/tau2/domains/mock/policy.md"
TOOLS = "src/tau2/domains/mock/tools.py"
TAU1_TASKS = "tau_bench/envs/airline/tasks_test.py"


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    root = tmp_path / "upstream"
    write_checkouts(root)
    monkeypatch.setattr(pins, "PINS_FILE", root / "pins.toml")
    yield root
    assert not (root / "ran").exists(), "upstream code was executed"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TAUGRID_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def mirror(upstream, cache, monkeypatch):
    with serve_mirror(upstream) as server:
        monkeypatch.setenv("TAUGRID_MIRROR", server.url)
        monkeypatch.setattr(pull, "RETRY_POLICY", RetryPolicy(max_retries=3, delay=0))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server


@pytest.fixture
def closed_port():
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]


def run_pull(*arguments):
    return main(["data", "pull", *map(str, arguments)])


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def list_entries(directory):
    return [path.name for path in directory.iterdir() if path.suffix != ".lock"]


def replace_in_file(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_pull_downloads_each_pinned_file_once(mirror, cache, capsys):
    assert run_pull("mock", "--json") == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["name"], report["tasks"], report["modified"]) == ("tau2-mock", 1, [])
    assert report["folder"] == str(cache / "tau2-mock")
    assert sorted(mirror.requested) == sorted(f"/tests/tau2/{COMMIT}/{path}" for path in TAU2)
    assert list_entries(cache) == ["tau2-mock"]
    files = read_files(cache / "tau2-mock")
    assert files["LICENSE"].decode() == TAU2["LICENSE"]
    assert files["policy.md"].decode() == TAU2[POLICY]
    assert json.loads(files["dataset.json"]) == {"name": "tau2-mock", "domain": "mock", "edition": "tau2"}


def test_tau2_schemas_come_from_signatures_and_docstrings():
    tools = json.loads(find_dataset("mock").files["tools.json"])
    paint, ring = (tool["function"] for tool in tools["agent"])
    assert (paint["description"], ring["description"]) == ("Paint the shed\n\nand its door.", "ring")
    assert paint["parameters"]["required"] == ["colour", "labels"]
    properties, definitions = paint["parameters"]["properties"], paint["parameters"]["$defs"]
    assert properties["colour"] == {"$ref": "#/$defs/Colour", "description": "Which paint."}
    assert properties["labels"]["items"]["anyOf"][0] == {"$ref": "#/$defs/Tag"}
    assert (properties["size"]["enum"], properties["coats"]["default"]) == (["small", "large"], 2)
    assert definitions["Colour"] == {"enum": ["red", "blue"], "title": "Colour", "type": "string"}
    tag = definitions["Tag"]
    assert (tag["description"], tag["required"]) == ("Hangs on the door.", ["text"])
    assert (tag["additionalProperties"], tag["properties"]["ink"]["default"]) == (False, "blue")
    assert [tool["function"]["name"] for tool in tools["user"]] == ["look"]
    assert tools["kinds"] == {
        "paint": {"kind": "write", "mutates_state": True},
        "ring": {"kind": "generic", "mutates_state": True},
        "look": {"kind": "read", "mutates_state": False},
    }


def test_tau2_prompts_are_extracted_from_source():
    prompts = json.loads(find_dataset("mock").files["prompts.json"])
    agents = prompts["agent"]
    assert agents["llm_agent"]["system"] == "Be brief.|{domain_policy}"
    assert agents["llm_agent_solo"]["system"] == "Finish with finish.|{domain_policy}|{ticket}"
    assert agents["llm_agent_solo"]["stop_tool"]["function"]["description"] == "Close the ticket."
    assert agents["llm_agent_gt"]["step_line"] == "{number}) {step}"
    assert agents["llm_agent_gt"]["step"] == {"assistant": "do {call}", "user": "ask for {call}"}
    assert prompts["user"]["guidelines_with_tools"] == "Own a shed and a bell.\n"
    assert (prompts["first_greeting"], prompts["stop_tokens"]) == ("Yes?", ["<end>", "<moved>", "<lost>"])
    assert prompts["nl_assertion_judge"] == {
        "system": "Rule fairly.",
        "user": "{nl_assertions} in {transcript}?",
        "transcript_line": "{role}> {content}",
        "model": "referee",
        "model_args": {"temperature": -0.5},
    }


def test_tau1_tables_tasks_and_tools_are_converted():
    dataset = find_dataset("tau1-airline")
    assert dataset.files["db.json"] == (
        b'{"flights":{"F1":{"price":25.0,"seats":25}},"reservations":{},"users":{"ann":{}}}\n'
    )
    assert dataset.splits == {"test": ["0"]}
    assert dataset.tasks["0"].actions[0].arguments == {"count": 3, "price": 25.0}
    assert dataset.tasks["0"].criteria.communicate_info == ["3"]
    assert list(dataset.kinds.items()) == [("send_kite", "write"), ("get_kite", "read")]
    assert dataset.get_policy() == "Fly kites.\n"


def test_tau1_prompts_are_extracted_from_source():
    prompts = json.loads(find_dataset("tau1-airline").files["prompts.json"])
    assert prompts["agent"]["react"] == {
        "system": 'Think. Use {"name": "say"}. {policy}|{tools_json}',
        "tool_result": "Result: {content}",
    }
    assert prompts["agent"]["few-shot"] == {
        "system": "{policy} like {examples}",
        "example": "{number}={messages_display}",
        "example_separator": "; ",
        "examples_drawn": 1,
    }
    assert prompts["user"]["reflection"] == {
        "system": "Play [{instruction}]",
        "verify": "Is {response} fit for {transcript}?",
        "reflect": "Mend {response} for {transcript}.",
        "max_attempts": 4,
        "transcript_line": "{label}> {content}",
        "labels": {"system": "System", "user": "Guest", "assistant": "Assistant"},
    }
    assert (prompts["stop_tokens"], prompts["rules"]) == (["<end>"], ["Mind the wind."])


def test_first_use_downloads_once_and_prints_nothing_to_stdout(mirror, capsys):
    assert find_dataset("mock").fingerprint == find_dataset("tau2-mock").fingerprint
    assert len(mirror.requested) == len(TAU2)
    output = capsys.readouterr()
    assert (output.out, output.err.count("Downloading tau2-mock")) == ("", 1)


def test_concurrent_processes_share_one_download(upstream, mirror):
    script = (
        "import sys, pathlib; from taugrid.data import catalog; from taugrid.data.upstream import pins, pull;"
        "pins.PINS_FILE = pathlib.Path(sys.argv[1]); print(flush=True); sys.stdin.read();"
        "print(list(catalog.find_dataset('mock').tasks))"
    )
    command = [sys.executable, "-c", script, upstream / "pins.toml"]
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(4)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    for process in processes:
        with process:
            assert process.stdout.read() == b"['red']\n"
    assert len(mirror.requested) == len(TAU2)


def test_pull_rejects_a_file_with_the_wrong_hash(upstream, cache, capsys):
    replace_in_file(upstream / "tau2" / POLICY, "sheds", "barns")
    assert run_pull("mock") == 2
    assert f"{POLICY}: its SHA-256 does not match the pinned hash" in capsys.readouterr().err
    assert list_entries(cache) == []


def test_pull_names_a_file_missing_from_the_mirror(upstream, capsys):
    (upstream / "tau2" / POLICY).unlink()
    assert run_pull("mock") == 2
    assert f"{POLICY}: HTTP 404" in capsys.readouterr().err


def test_interrupted_download_leaves_no_files_and_can_be_retried(mirror, cache, capsys):
    mirror.cut_short = TOOLS
    assert run_pull("mock") == 2
    assert TOOLS in capsys.readouterr().err
    assert list_entries(cache) == []
    mirror.cut_short = None
    assert run_pull("mock") == 0


def test_offline_error_has_a_hint_and_no_password(closed_port, monkeypatch):
    monkeypatch.setenv("TAUGRID_MIRROR", f"http://me:hunter2@127.0.0.1:{closed_port}")
    with pytest.raises(BadInput, match="taugrid data pull tau2-mock --from CHECKOUT") as raised:
        find_dataset("mock")
    assert f"http://127.0.0.1:{closed_port}/" in str(raised.value)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("url", ["127.0.0.1", "http://127.0.0.1:port"])
def test_invalid_mirror_url_is_bad_input(url, monkeypatch, capsys):
    monkeypatch.setenv("TAUGRID_MIRROR", url)
    assert run_pull("mock") == 2
    assert "TAUGRID_MIRROR" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["tau1-airline", "tau2-mock"])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_clean_checkout_produces_the_same_files_as_a_download(
    name, line_end, upstream, mirror, tmp_path, capsys
):
    assert run_pull(name, "-o", tmp_path / "downloaded") == 0
    checkout = upstream / name.split("-")[0]
    for file in filter(Path.is_file, checkout.rglob("*")):
        file.write_bytes(file.read_bytes().replace(b"\n", line_end))
    mirror.requested.clear()
    assert run_pull(name, "--from", checkout, "-o", tmp_path / "copied") == 0
    assert read_files(tmp_path / "copied") == read_files(tmp_path / "downloaded")
    assert mirror.requested == []
    assert "modified" not in capsys.readouterr().err


def test_edited_checkout_is_used_and_marked_modified(upstream, capsys):
    replace_in_file(upstream / "tau2" / POLICY, "sheds", "barns")
    replace_in_file(upstream / "tau2" / TOOLS, "def ring", "def knock")
    assert run_pull("mock", "--from", upstream / "tau2") == 0
    assert f"{POLICY}, {TOOLS}" in capsys.readouterr().err
    dataset = find_dataset("mock")
    assert dataset.manifest.modified == [POLICY, TOOLS]
    assert dataset.get_policy().startswith("Paint barns.")
    assert "knock" in dataset.kinds
    assert main(["data", "list", "--json"]) == 0
    statuses = {row["name"]: row["status"] for row in json.loads(capsys.readouterr().out)["datasets"]}
    assert (statuses["tau2-mock"], statuses["tau2-retail"]) == ("modified", "not pulled")


@pytest.mark.parametrize(
    ("name", "path", "old", "new", "message"),
    [
        ("tau1-airline", TAU1_TASKS, '"Want a kite."', "TRIPWIRE", "line 4: `open("),
        ("tau1-airline", TAU1_TASKS, "\n]\n", "\n]\nTASKS.pop()\n", "`TASKS.pop()` cannot be evaluated"),
        ("tau1-airline", TAU1_TASKS, "TASKS = [", "TASKS = [[", f"{TAU1_TASKS}, line 3"),
        ("tau1-airline", TAU1_TASKS, "TASKS = ", "OTHERS = ", "`TASKS` is not defined"),
        ("tau1-airline", TAU1_TASKS, 'user_id="ann",', "", f"cannot convert the modified files {TAU1_TASKS}"),
        ("tau2-mock", TOOLS, '"Size"', '"TRIPWIRE"', "cannot be evaluated without running the code"),
        ("tau2-mock", TOOLS, "int = 2", "int = TRIPWIRE", "cannot be evaluated without running the code"),
        ("tau2-mock", "data/tau2/domains/mock/db.json", "{}", "{", "db.json cannot be parsed"),
    ],
)
def test_pull_rejects_an_edit_that_cannot_be_evaluated(
    name, path, old, new, message, upstream, cache, capsys
):
    checkout = upstream / name.split("-")[0]
    replace_in_file(checkout / path, old, new.replace("TRIPWIRE", f"open('{upstream / 'ran'}', 'w')"))
    assert run_pull(name, "--from", checkout) == 2
    assert message in capsys.readouterr().err
    assert list_entries(cache) == []


def test_wrong_checkout_error_names_the_expected_repository(upstream, capsys):
    assert run_pull("mock", "--from", upstream / "tau1") == 2
    assert "checkout of github.com/tests/tau2 at c0ffee0" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("is_pulled", "file"), [(False, "dataset.json"), (True, "notes.txt"), (True, "policy.md")]
)
def test_pull_preserves_a_directory_with_foreign_files(is_pulled, file, tmp_path, capsys):
    directory = tmp_path / "out"
    directory.mkdir()
    if is_pulled:
        assert run_pull("mock", "-o", directory) == 0
    (directory / file).write_text("mine")
    before = read_files(directory)
    assert run_pull("mock", "-o", directory) == 2
    assert f"contains {file}" in capsys.readouterr().err
    assert read_files(directory) == before


def test_pull_does_not_replace_a_file_or_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    assert [run_pull("mock", "-o", output) for output in ("../file", "../file/in", ".")] == [2, 2, 2]
    assert (tmp_path / "file").read_text() == "mine"


def test_pull_replaces_an_earlier_pull_completely(tmp_path):
    assert run_pull("mock", "-o", tmp_path / "out") == 0
    assert run_pull("tau1-airline", "-o", tmp_path / "out") == 0
    assert run_pull("tau1-airline", "-o", tmp_path / "new") == 0
    assert read_files(tmp_path / "out") == read_files(tmp_path / "new")


def test_interrupted_replacement_preserves_the_earlier_pull(cache, monkeypatch):
    assert run_pull("mock") == 0
    before = read_files(cache / "tau2-mock")
    rename = Path.rename

    def rename_or_interrupt(path, target):
        if path.name == "new":
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", rename_or_interrupt)
    assert run_pull("tau1-airline", "-o", cache / "tau2-mock") == 130
    assert read_files(cache / "tau2-mock") == before
    assert list_entries(cache) == ["tau2-mock"]


def test_pull_suggests_a_name_for_a_typo(capsys):
    assert run_pull("tau2-retial") == 2
    assert 'Did you mean "tau2-retail"?' in capsys.readouterr().err


def test_download_retries_transient_statuses_after_the_requested_delay(mirror, monkeypatch):
    delays = []
    monkeypatch.setattr(pull.time, "sleep", delays.append)
    mirror.error_statuses, mirror.retry_after = [429, 503, 429], 7
    assert run_pull("mock") == 0
    assert (delays, len(mirror.requested)) == ([7, 7, 7], len(TAU2) + 3)


@pytest.mark.parametrize(("status", "request_count"), [(429, 4), (403, 1)])
def test_download_stops_at_the_retry_limit_or_a_permanent_status(mirror, capsys, status, request_count):
    mirror.error_statuses = [status] * 10
    assert run_pull("mock") == 2
    assert len(mirror.requested) == request_count
    assert f"HTTP {status}" in capsys.readouterr().err.partition("cannot download")[2]


def test_checkout_older_than_tau2_1_0_is_pulled_and_marked_modified(upstream):
    checkout = upstream / "tau2"
    (checkout / "src/tau2/user/user_simulator_base.py").rename(checkout / "src/tau2/user/base.py")
    replace_in_file(checkout / "src/tau2/user/base.py", "<end>", "<stop>")
    with (checkout / "src/tau2/user/user_simulator.py").open("a") as file:
        file.write('\nSYSTEM_PROMPT = "{global_user_sim_guidelines}|{instructions}"\n')
    for name in ("split_tasks.json", "user_db.json", "user_tools.py"):
        next(checkout.rglob(name)).unlink()
    assert run_pull("mock", "--from", checkout) == 0
    dataset = find_dataset("mock")
    assert (dataset.splits, dataset.get_schemas("user")) == ({"base": ["red"]}, [])
    assert dataset.prompts["stop_tokens"][0] == "<stop>"
    assert dataset.prompts["user"]["system"] == "{global_user_sim_guidelines_with_persona}|{instructions}"
    assert len(dataset.manifest.modified) == 5


def test_pull_finds_a_moved_module_and_names_a_missing_file(upstream, capsys):
    checkout = upstream / "tau2"
    (checkout / "src/tau2/config.py").rename(checkout / "src/tau2/user/settings.py")
    assert run_pull("mock", "--from", checkout) == 0
    assert find_dataset("mock").manifest.modified == ["src/tau2/user/settings.py"]
    (checkout / POLICY).unlink()
    assert run_pull("mock", "--from", checkout) == 2
    assert f"has no {POLICY}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "is_modified"),
    [
        ("tasks.json", b"[]", True),
        ("policy.md", b"Agree.", True),
        ("split_tasks.json", None, True),
        ("db.toml", b"", True),
        ("notes.md", b"Pulled in May.", False),
        ("LICENSE", None, False),
        ("policy.md", TAU2[POLICY].replace("\n", "\r\n").encode(), False),
    ],
)
def test_edit_after_a_pull_marks_the_dataset_modified(cache, capsys, name, content, is_modified):
    original = find_dataset("mock")
    assert not hasattr(original.manifest, "modified")
    file = cache / "tau2-mock" / name
    file.unlink() if content is None else file.write_bytes(content)
    edited = find_dataset("mock")
    assert getattr(edited.manifest, "modified", []) == [name] * is_modified
    assert (edited.fingerprint == original.fingerprint) == (name != "db.toml")
    assert main(["data", "list", "--json"]) == 0
    statuses = {row["name"]: row["status"] for row in json.loads(capsys.readouterr().out)["datasets"]}
    assert statuses["tau2-mock"] == ("modified" if is_modified else "ready")
