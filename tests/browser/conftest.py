import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

TIMEOUT_MS = 120_000


# Playwright keeps an event loop running, so a wider scope would break later async tests.
@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        fail_or_skip = pytest.fail if os.environ.get("CI") else pytest.skip
        fail_or_skip("needs chromium on PATH; on Debian, apt-get install chromium")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A page that records `request_urls` and `console_errors`. The test fails if any error remains."""
    with browser.new_page() as page:
        page.set_default_timeout(TIMEOUT_MS)
        page.request_urls, page.console_errors = [], []
        page.on("request", lambda request: page.request_urls.append(request.url))
        page.on(
            "console", lambda message: message.type == "error" and page.console_errors.append(message.text)
        )
        page.on("pageerror", lambda error: page.console_errors.append(str(error)))
        yield page
        assert page.console_errors == []
