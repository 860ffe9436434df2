"""What a user does on the page."""

from playwright.sync_api import expect

from tests.helpers import ROOT, node_program


def visit(page, url, model):
    page.goto(f"{url}/#{model}")
    expect(page.locator(f"input[value={model}]")).to_be_checked()


def paste(page, text):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.locator("#fields input").first.focus()
    page.evaluate("text => navigator.clipboard.writeText(text)", text)
    page.keyboard.press("ControlOrMeta+V")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def upload(page, data, name="rows.csv"):
    data = data.encode() if isinstance(data, str) else data
    page.set_input_files("#file", {"name": name, "mimeType": "text/plain", "buffer": data})


def download(page, text="Download the scored file"):
    with page.expect_download() as started:
        page.get_by_text(text).click()
    return started.value.suggested_filename, started.value.path().read_bytes()


def serious_faults(page):
    """What axe finds, and whether the page is wider than its window."""
    node_program("tsc")  # axe is installed with it
    page.evaluate((ROOT / "tests/clients/node_modules/axe-core/axe.min.js").read_text())
    found = page.evaluate("axe.run({ iframes: false, preload: false })")["violations"]
    faults = [
        (v["id"], v["nodes"][0]["html"]) for v in found if v["impact"] in ("serious", "critical")
    ]
    return faults + ["too wide"] * page.evaluate(
        "document.documentElement.scrollWidth > innerWidth"
    )
