"""One Chromium for all these tests, and one service that needs a key and lies under a path prefix."""

import json

import pytest
from playwright.sync_api import expect

from tests.playground.pages import KEY, PREFIX
from tests.support.servers import chromium, running_server

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def locked(tmp_path_factory):
    settings = {"LABELFIELD_API_KEYS": KEY, "LABELFIELD_PATH_PREFIX": PREFIX, "LABELFIELD_JOB_SLOTS": "0"}
    with running_server(tmp_path_factory.mktemp("locked"), **settings) as server:
        yield server


@pytest.fixture(scope="package")
def api(locked):
    with locked.client(headers={"Authorization": f"Bearer {KEY}"}) as client:
        yield client


@pytest.fixture
def visit(browser, locked):
    """Opens a page, in a tab that has kept this key and these settings from an earlier visit.

    The test fails if a script does, if the page breaks its own policy, or if anything loads from outside the prefix.
    """
    home = f"{locked.url}{PREFIX}/"
    context = browser.new_context(base_url=home, permissions=["clipboard-read", "clipboard-write"], has_touch=True)
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith((home, "blob:")) or faults.append(request.url))

    def visit(path="", key=KEY, **settings):
        kept = {"labelfield-key": key}
        if settings:
            kept["labelfield-page"] = json.dumps({"sample": "horse.png", "settings": settings})
        page.add_init_script(f"if (!sessionStorage.length) Object.assign(sessionStorage, {json.dumps(kept)})")
        page.goto(home + path)
        return page

    yield visit
    context.close()
    assert not faults


@pytest.fixture
def page(visit):
    """With two labels and one solver, which is quick."""
    return visit(labels=2, chosen=["hcf"])
