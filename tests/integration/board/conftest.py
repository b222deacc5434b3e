"""A signed-in HTTP client, and real Chromium."""

import shutil

import httpx2
import pytest
from playwright.async_api import async_playwright, expect
from support.common import ok

# The board must work with no internet, so the browser is given none.
LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
TIMEOUT_MS = 30_000


@pytest.fixture
def visitor(api):
    """A browser without scripts that is not signed in."""
    with httpx2.Client(base_url=api.url, headers={"Origin": api.url}, trust_env=False, timeout=60) as session:
        yield session


@pytest.fixture
def board(visitor, user):
    """The same, signed in as `user`."""
    assert visitor.post("/sign-in", data={"token": user.token}).status_code == 303
    return visitor


@pytest.fixture(scope="module")
async def chromium():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=TIMEOUT_MS)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=[LOOPBACK_ONLY])
        yield browser
        await browser.close()


@pytest.fixture
async def anonymous_page(chromium, api):
    """A tab that is not signed in."""
    context = await chromium.new_context(base_url=api.url, timezone_id="Europe/Paris", locale="en-GB")
    yield await context.new_page()
    await context.close()


@pytest.fixture
async def page(anonymous_page, user):
    """A tab signed in as `taskloom open` does it. A script error, a blocked resource or a foreign request fails it."""
    errors = []
    anonymous_page.on("pageerror", errors.append)
    anonymous_page.on(
        "console", lambda message: "Content Security Policy" in message.text and errors.append(message.text)
    )
    anonymous_page.on("request", lambda request: request.url.startswith(user.url) or errors.append(request.url))
    await anonymous_page.goto(ok(user.post(f"{user.url}/sign-in/link"))["path"])
    yield anonymous_page
    assert errors == []
