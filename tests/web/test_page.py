import re

import pytest
from playwright.sync_api import expect, sync_playwright

from scripts.launch import medpredict
from scripts.tasks import example
from tests.helpers import BREAST, HEADER, LINE, PATIENT, from_csv, program

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """A page that must end with no console error and no request to another host."""
    with browser.new_context() as context:
        page, faults, urls = context.new_page(), [], []
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda request: urls.append(request.url))
        yield page
    # Chromium itself logs each refusal that a test provokes.
    assert [fault for fault in faults if not re.search("status of (401|422)", fault)] == []
    assert all(re.match(r"data:|(blob:)?http://127\.0\.0\.1:", url) for url in urls)


def paste(page, field, text):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.locator(f"#field-{field}").focus()
    page.evaluate("text => navigator.clipboard.writeText(text)", text)
    page.keyboard.press("ControlOrMeta+V")


def test_fill_the_form_by_keyboard_hit_an_error_and_correct_it(page, server):
    page.goto(f"{server.url}/#diabetes")
    page.get_by_label("Pregnancies").focus()
    for cell in ["4", "8,6", *LINE.split(",")[2:]]:
        page.keyboard.type(cell)
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#error-glucose")).to_contain_text("mmol/L")
    expect(page.locator("#field-glucose")).to_be_focused()

    page.locator("#field-glucose").fill("155")
    page.keyboard.press("Enter")
    probability = server.client.post("/predict/diabetes", json=PATIENT).json()["probability"]
    expect(page.locator("#probability")).to_have_text(f"{probability:.1%}")
    expect(page.locator("#result .bars li").first).to_contain_text("Glucose")
    expect(page.locator("#error-glucose")).to_be_hidden()

    page.locator("#field-glucose").fill("250")
    expect(page.locator("#probability")).to_have_count(0)  # an answer never outlives its values
    page.keyboard.press("Enter")
    expect(page.locator("#result")).to_contain_text("diagnostic criterion")


def test_examples_and_the_card_on_a_dark_phone(page, server):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    assert "default-src 'none'" in page.goto(server.url).headers["content-security-policy"]
    expect(page.locator(".grid input")).to_have_count(30)
    page.get_by_role("button", name="Lower risk").click()
    expect(page.locator("#result")).to_contain_text("Predicted: benign")
    expect(page.locator("#card figure")).to_have_count(3)
    expect(page.get_by_text("not a medical device")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_label("Diabetes", exact=True).check(force=True)
    expect(page.locator("#card")).to_contain_text("Simulated rows")


def test_a_pasted_row_fills_the_form(page, server):
    page.goto(server.url)
    row = example(BREAST, "Higher risk")
    paste(page, "mean_area", "\t".join(map(str, row)) + "\r\n")
    expect(page.locator("#field-radius_error")).to_have_value(str(row[10]))
    expect(page.locator("#result")).to_contain_text("Predicted: malignant")

    page.get_by_label("Diabetes", exact=True).check(force=True)
    paste(
        page,
        "age",
        "ID\tAge\tnpreg\tplas\tbp\tskin\tInsulin (µU/mL)\tBMI\tped\n"
        "7\t45\t4\t155\t76\t32\t\t34,2\t0,6",
    )
    expect(page.locator("#field-bmi")).to_have_value("34,2")
    expect(page.locator("#result")).to_contain_text("Predicted: diabetes")
    paste(page, "age", "1\t2\t3")
    expect(page.locator("#form-error")).to_contain_text("3 cells")


def test_upload_and_download_a_file_whose_markup_stays_text(page, server):
    def upload(text):
        page.set_input_files(
            "#file", {"name": f"{MARKUP}.csv", "mimeType": "text/csv", "buffer": text.encode()}
        )

    page.goto(f"{server.url}/#diabetes")
    expect(page.locator("#field-age")).to_be_visible()
    upload(f"id,{HEADER}\n{MARKUP},{LINE}\n2,{LINE.replace('155', MARKUP)}")
    expect(page.locator(".tiles li")).to_have_text(
        ["1 scored", "1 predicted diabetes", "0 with warnings", "1 not scored"]
    )
    expect(page.locator("#file-result td")).to_have_text(
        ["3", re.compile("glucose is not a number")]
    )
    expect(page.locator("#file-result h3")).to_have_text(f"{MARKUP}.csv")
    with page.expect_download() as download:
        page.get_by_text("Download the scored file").click()
    assert [row["id"] for row in from_csv(download.value.path().read_text())] == [MARKUP, "2"]

    upload(f"{HEADER.replace('age', 'age (<img src=x>)')}\n{LINE}")
    expect(page.locator("#file-result")).to_contain_text("'age (<img src=x>)' has a unit")
    expect(page.locator("#file-result img")).to_have_count(0)


@pytest.mark.parametrize("route", ["breast_cancer", "diabetes", "diabetes_batch", "diabetes_file"])
def test_try_it_out_works_unedited(page, server, route):
    page.goto(f"{server.url}/docs")
    operation = page.locator(f'[id$="post_predict_{route}"]')
    operation.click()
    operation.get_by_role("button", name="Try it out").click()
    with page.expect_response("**/predict/**") as response:
        operation.get_by_role("button", name="Execute").click()
    assert response.value.status == 200


def test_both_pages_ask_for_the_key(page):
    with medpredict(api_keys="secret") as server:
        page.goto(server.url)
        for key in ("wrong", "secret"):
            expect(page.locator("#key-error")).to_be_visible(visible=key == "secret")
            page.locator("#key").fill(key)
            page.keyboard.press("Enter")
        page.get_by_role("button", name="Higher risk").click()
        expect(page.locator("#probability")).to_be_visible()
        page.goto(f"{server.url}/docs")
        expect(page.get_by_role("button", name="Authorize", exact=True)).to_be_visible()
