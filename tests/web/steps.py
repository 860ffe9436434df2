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


def choose(page, label, option):
    page.locator("#reading").get_by_label(label).select_option(label=option)


def apply(page):
    press(page, "Apply")
    settle(page)


def settle(page):
    """Wait until no file is on its way."""
    expect(page.locator("#files progress")).to_have_count(0, timeout=30_000)


def look_again(page):
    page.evaluate("dispatchEvent(new Event('focus'))")


def shown(page, label):
    return page.get_by_label(label).locator("option:checked")


def download(page, text):
    with page.expect_download() as started:
        page.get_by_role("button", name=text).click()
    return started.value.suggested_filename, started.value.path().read_bytes()


def faults(page):
    """What axe finds, and whether the page is wider than its window."""
    node_program("tsc")  # axe is installed with it
    page.evaluate((ROOT / "tests/node_modules/axe-core/axe.min.js").read_text())
    violations = page.evaluate("axe.run({ preload: false })")["violations"]
    is_too_wide = page.evaluate("document.documentElement.scrollWidth > innerWidth")
    return [(v["id"], v["nodes"][0]["html"]) for v in violations] + ["too wide"] * is_too_wide
