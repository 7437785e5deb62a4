"""`taugrid view`, and the same pages on the harness service."""

import json
import subprocess
from contextlib import contextmanager

import httpx
from playwright.sync_api import expect

from support.cli import COMMAND
from support.servers import TOKEN, wait_until
from support.service import SERVICE_TOKEN, BlockingAgent, reply_as_customer, start_service
from support.shop_runs import CANCEL, build_shop_task, write_shop
from taugrid.data.catalog import find_dataset


@contextmanager
def start_command(*argv):
    with subprocess.Popen([*COMMAND, *map(str, argv)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def build_sequential_settings(models, agent):
    return (
        models.configure_role("agent", agent)
        | models.configure_role("user", reply_as_customer)
        | {"max_concurrency": 1, "probe": False}
    )


def write_two_task_shop(directory):
    return write_shop(directory / "shop", build_shop_task(CANCEL, id="a"), build_shop_task(CANCEL, id="b/c"))


def assert_page_updates_after_second_episode(page, agent):
    expect(page.locator("a.cell")).to_have_count(1)
    expect(page.locator(".run .tag.alarm")).to_have_text("INCOMPLETE: 50.0% scored")
    page.get_by_label("Search").fill("it is CANCELLED")
    agent.release()
    expect(page.locator(".count")).to_have_text("2 of 2 episodes")
    expect(page.locator(".run .tag.alarm")).to_have_count(0)
    expect(page.get_by_label("Search")).to_have_value("it is CANCELLED")
    page.get_by_label("Search").fill("never said")
    expect(page.locator(".count")).to_have_text("0 of 2 episodes")
    page.locator("a.cell").last.click()
    expect(page.locator("dialog h2")).to_contain_text("Task b/c")
    expect(page.locator(".conversation")).to_contain_text("It is cancelled.")


def test_view_shows_episode_that_finishes_after_page_load(page, models, tmp_path):
    agent, run, config = BlockingAgent(free=1), tmp_path / "run", tmp_path / "run.json"
    config.write_text(json.dumps(build_sequential_settings(models, agent)))
    with start_command(
        "run", "--config", config, "--dataset", write_two_task_shop(tmp_path), "--save-to", run
    ) as run_process:
        wait_until(lambda: agent.holding or run_process.poll() is not None)
        with start_command("view", run, "--json") as view:
            url = json.loads("".join(view.stdout.readline() for _ in range(3)))["url"]
            page.goto(url)
            assert_page_updates_after_second_episode(page, agent)
            page.close()
            assert run_process.wait(120) == 0
            assert all(request_url.startswith(url) for request_url in page.request_urls)
            assert httpx.get(url, headers={"Host": "elsewhere.example"}, timeout=120).status_code == 400


def test_service_pages_require_token_and_keep_it_out_of_urls(page, models, server_for, tmp_path):
    agent, shop = BlockingAgent(free=1), write_two_task_shop(tmp_path)
    env = {
        "TAUGRID_DATA": str(tmp_path),
        "TAUGRID_SERVERS": f"retail={server_for(find_dataset(str(shop))).url}",
        "TAUGRID_SERVER_TOKEN_RETAIL": TOKEN,
        "TAUGRID_ALLOWED_ENDPOINTS": models.url,
    }
    with start_service(tmp_path, env=env) as service:
        run_id = service.submit_run(**build_sequential_settings(models, agent)).rpartition("/")[2]
        page_url = f"{service.url}/view/{run_id}/"
        for route in ("", "content", "episode?key=k", "search?run=A&text=a"):
            assert (
                httpx.get(page_url + route, cookies={"taugrid_view": "guess"}, timeout=120).status_code == 401
            )
        assert service.api.get(page_url).status_code == 200
        assert service.api.get("/view/unknown/").status_code == 404

        page.goto(page_url)
        page.get_by_label("token").fill("a guess")
        page.keyboard.press("Enter")
        expect(page.locator(".banner")).to_have_text("That is not this service's token.")
        page.get_by_label("token").fill(SERVICE_TOKEN)
        page.keyboard.press("Enter")
        page.get_by_role("checkbox").check()
        page.console_errors[:] = [error for error in page.console_errors if "401" not in error]
        page.get_by_role("button", name="Compare").click()
        assert_page_updates_after_second_episode(page, agent)

        (cookie,) = page.context.cookies()
        assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
        assert (
            service.api.get("/runs", headers={"Authorization": f"Bearer {cookie['value']}"}).status_code
            == 401
        )
        assert SERVICE_TOKEN not in " ".join([*page.request_urls, cookie["value"], service.log.read_text()])
        page.close()
