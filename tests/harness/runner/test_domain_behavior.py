"""A run that was stored under another revision of its domain resumes unless a stored result would differ."""

from dataclasses import replace
from functools import wraps

import pytest

from support.models import build_tool_calls
from support.shop_runs import CANCEL, LOOK_UP, STOP, build_shop_task, write_shop
from taugrid import BadInput
from taugrid.data.catalog import find_dataset
from taugrid.runner.domain_behavior import check_server_revision
from taugrid.runner.resume import check_resumable
from taugrid.store.run_store import open_store
from taugrid_domains import retail
from taugrid_domains.kit import Refusal, Toolkit

NEXT_REVISION = retail.DOMAIN.revision + 1


@pytest.fixture
def shop(tmp_path):
    return write_shop(tmp_path / "shop", build_shop_task(LOOK_UP, CANCEL), edition="tau2")


@pytest.fixture
def revise_retail(monkeypatch):
    """Install a next revision of retail, in which `alter(record)` gives the reply of the tool `name`."""

    def install_revision(name=None, alter=None):
        toolkit = retail.DOMAIN.agent | Toolkit()
        if name:
            original = toolkit.tools[name].function

            @wraps(original)
            def call_revised_tool(db, **arguments):
                return alter(original(db, **arguments))

            toolkit.add(call_revised_tool, toolkit.tools[name].kind)
        monkeypatch.setattr(retail, "DOMAIN", replace(retail.DOMAIN, agent=toolkit, revision=NEXT_REVISION))

    return install_revision


def check_stored_run(directory):
    with open_store(directory) as store:
        info = store.get_run_info()
        current = replace(info, operation=info.operation | {"domain_revision": retail.DOMAIN.revision})
        check_resumable(store, current)


def raise_refusal(_):
    raise Refusal("Closed")


@pytest.mark.parametrize(
    "kind", ["latency", "duplicate", "lost_reply", "unavailable", "garbled", "stale_read"]
)
def test_new_revision_with_equal_results_resumes(run_evaluation, shop, tmp_path, revise_retail, kind):
    faults = {"rules": [{"kind": kind, "rate": 0.5}]}
    run = run_evaluation(
        shop, agent="oracle", save_to=tmp_path / "run", num_trials=6, faults=faults, time_scale=0
    )
    assert run.info.operation["domain_revision"] == retail.DOMAIN.revision
    revise_retail("modify_user_address", raise_refusal)
    check_stored_run(tmp_path / "run")


def test_changed_reply_is_rejected_and_named(run_evaluation, shop, tmp_path, revise_retail):
    run_evaluation(shop, agent="oracle", save_to=tmp_path / "run")
    revise_retail(CANCEL[0], lambda order: order | {"status": "void"})
    with pytest.raises(BadInput, match=r"task 0, trial 0, call 2, cancel_pending_order .*cancelled.*void"):
        check_stored_run(tmp_path / "run")


def test_write_whose_reply_was_lost_is_compared_by_its_effect(run_evaluation, shop, tmp_path, revise_retail):
    faults = {"rules": [{"kind": "lost_reply"}]}
    run_evaluation(shop, agent="oracle", save_to=tmp_path / "run", faults=faults, time_scale=0)
    revise_retail(CANCEL[0], raise_refusal)
    with pytest.raises(BadInput, match=r"was applied 1 time\(s\) and is now applied 0"):
        check_stored_run(tmp_path / "run")


def test_changed_reference_state_is_rejected(run_evaluation, models, shop, tmp_path, revise_retail):
    roles = models.configure_role("agent", [build_tool_calls(LOOK_UP), "No."]) | models.configure_role(
        "user", ["Cancel it.", STOP]
    )
    run_evaluation(shop, save_to=tmp_path / "run", **roles)
    revise_retail(CANCEL[0], raise_refusal)
    with pytest.raises(BadInput, match=r"DB check .* now has the opposite result"):
        check_stored_run(tmp_path / "run")


def test_server_of_another_revision_is_rejected(shop):
    dataset = find_dataset(str(shop))
    check_server_revision({"revisions": {"retail": retail.DOMAIN.revision}}, dataset, "the server")
    for server_info in ({}, {"revisions": {"retail": NEXT_REVISION}}):
        with pytest.raises(BadInput, match="Run the same taugrid version on both"):
            check_server_revision(server_info, dataset, "the server")


def test_run_rejects_a_server_of_another_revision(run_evaluation, shop, revise_retail):
    run_evaluation(shop, agent="oracle")
    revise_retail()
    with pytest.raises(BadInput, match=f"this taugrid has revision {NEXT_REVISION}"):
        run_evaluation(shop, agent="oracle")
