import pytest

from support.result_files import (
    build_simulation,
    build_tau1_crash,
    build_tau2_call,
    build_tau2_results,
    save_json,
)
from taugrid.formats.export import FORMATS, export_results
from taugrid.formats.load import open_source
from taugrid.formats.redaction import redact_home_directories
from taugrid.schema.episode import Interruption


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cannot open '/home/account/wiki.md'", "cannot open '/home/[hidden]/wiki.md'"),
        ("no access to /Users/first.last.", "no access to /Users/[hidden]."),
        (r"C:\Users\First Last\a.txt is locked", r"C:\Users\[hidden]\a.txt is locked"),
        (r"'C:\\Users\\account\\a.txt'", r"'C:\\Users\\[hidden]\\a.txt'"),
        ("/mnt/c/Users/First Last/a", "/mnt/c/Users/[hidden]/a"),
        ("file:///nfs/home2/account/a", "file:///nfs/home2/[hidden]/a"),
        ("openai//lustre/users/account/model", "openai//lustre/users/[hidden]/model"),
        ("/home/account is not a/b", "/home/[hidden] is not a/b"),
        ("see ~account/notes", "see ~[hidden]/notes"),
        ("/scratch/current/a and /scratch/currently", "~/a and /scratch/currently"),
        ("https://example.com/home/index, ~5/s", "https://example.com/home/index, ~5/s"),
    ],
)
def test_redaction_removes_account_names_from_paths(monkeypatch, text, expected):
    monkeypatch.setenv("HOME", "/scratch/current")
    assert redact_home_directories(text) == expected
    assert redact_home_directories(expected) == expected


@pytest.mark.parametrize("format_name", FORMATS)
def test_export_contains_no_home_directory(tmp_path, format_name):
    path_text = "/home/sample_account/project"
    request, response = build_tau2_call()
    verdict = {"nl_assertion": "It is polite.", "met": False, "justification": f"no {path_text}"}
    simulation = build_simulation(
        [request, response | {"content": f"Error: {path_text}", "error": True}], nl_assertions=[verdict]
    )
    content = build_tau2_results([simulation], chat_template=path_text)
    content["info"]["agent_info"]["llm"] = f"hosted_vllm/{path_text}"
    results = open_source(save_json(tmp_path / "tau2.json", content))
    results.episodes[0].problem = path_text
    results.episodes[0].interruptions = [Interruption("agent_outage", path_text, 0, restarted=True)]
    for source in (results, open_source(save_json(tmp_path / "tau1.json", [build_tau1_crash(path_text)]))):
        export_results(source, format_name, output := tmp_path / "output")
        assert "sample_account" not in output.read_text()
        assert "/home/[hidden]/project" in output.read_text()
