import pytest
from playwright.sync_api import sync_playwright

from tests.helpers import program


@pytest.fixture(scope="module")
def browser():
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """A page that must end with no error of its own, and no request to another host."""
    with browser.new_context() as context:
        page, faults, urls = context.new_page(), [], []
        page.set_default_timeout(10_000)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda request: urls.append(request.url))
        yield page
    # Chromium itself logs each refusal that a test provokes.
    assert [
        f for f in faults if not f.startswith(("Failed to load resource", "Access to fetch"))
    ] == []
    assert all(
        url.startswith(
            ("data:", "blob:http://127.0.0.1:", "http://127.0.0.1:", "http://localhost:")
        )
        for url in urls
    )
