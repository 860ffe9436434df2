import io

import openpyxl
from playwright.sync_api import expect

from medpredict.bundled import bundled_rows
from medpredict.bundled.simulate import simulate_csv
from tests.helpers import DIABETES, HEADER, LINE, ROW, as_workbook, from_csv
from tests.web.steps import download, press, serious_faults, upload, visit

MARKUP = "<img src=x onerror=alert(1)>"


def test_one_upload_accounts_for_every_row(page, server):
    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request.url))
    visit(page, server.url, "diabetes")
    lines = [
        "Clinic list",
        "",
        f"id,{HEADER}",
        f"a,{LINE[:-2]}12",
        "# a note",
        f"{MARKUP},{LINE.replace('155', 'x')}",
    ]
    upload(page, "\n".join(lines), f"{MARKUP}.csv")
    expect(page.locator(".tiles li")).to_have_text(
        ["1 scored", "1 predicted diabetes", "1 with warnings", "1 not scored"]
    )
    failed = page.locator("#file-result table").first.locator("td")
    expect(failed).to_contain_text([MARKUP, "6", "3", "Glucose is not a number"])
    for words in ("Row 5: It is a comment", "Age is outside the range seen in training"):
        expect(page.locator("#file-result")).to_contain_text(words)
    assert [row["id"] for row in from_csv(download(page)[1].decode())] == ["a", MARKUP]
    assert (len(sent), page.locator("main img").count(), serious_faults(page)) == (1, 0, [])


def test_it_asks_for_the_sheet_and_the_column_and_gives_a_workbook_back(page, server):
    visit(page, server.url, "diabetes")
    names = list(DIABETES.names)
    june = [[names[0], "GLU2H", *names[2:]], [ROW[0], 8.6025, *ROW[2:]]]
    upload(page, as_workbook(May=[names, ROW], June=june), "rows.xlsx")
    page.get_by_label("Which sheet?").select_option("June")
    press(page, "Score the file")
    page.get_by_label("Which column is Glucose?").select_option(label="GLU2H, in mmol/L")
    assert "?column=" not in page.inner_text("#file-result")
    assert serious_faults(page) == []
    press(page, "Score the file")
    expect(page.locator("#file-result")).to_contain_text("The sheet “May”")
    name, content = download(page)
    scored = dict(zip(*openpyxl.load_workbook(io.BytesIO(content)).active.values, strict=True))
    expected = server.client.post("/predict/diabetes", json={"features": ROW}).json()["probability"]
    assert (name, scored["probability"]) == ("rows-scored.xlsx", expected)


def test_the_other_models_file_is_named_and_its_labels_are_asked_about(page, server):
    visit(page, server.url, "diabetes")
    upload(page, bundled_rows("breast-cancer").replace(b"malignant", b"0").replace(b"benign", b"1"))
    expect(page.locator("#file-result")).to_contain_text("is for the breast-cancer model")
    press(page, "Score it with Breast cancer")
    page.get_by_label("Which value means “malignant”?").select_option("0")
    press(page, "Validate the model")
    expect(page.frame_locator("iframe").locator(".verdict")).to_contain_text(
        "has seen some of them"
    )


def test_a_labelled_file_gets_its_report_and_its_shifts(page, server):
    visit(page, server.url, "diabetes")
    upload(page, simulate_csv(3000, seed=1, prevalence=0.05))
    verdict = page.frame_locator("iframe").locator(".verdict")
    expect(verdict).to_contain_text("overstates the risk")
    expect(verdict).to_have_css("border-left-width", "6px")
    expect(page.locator("#file-result")).to_contain_text("Glucose is lower than in training")
    assert b"<svg" in download(page, "Download the report")[1]


def test_cancel_and_two_files_at_once(page, server):
    visit(page, server.url, "diabetes")
    page.route("**/file?*", lambda route: None)
    upload(page, LINE)
    expect(page.locator("progress")).to_be_visible()
    press(page, "Cancel")
    expect(page.locator("#file-result")).to_contain_text("Cancelled")
    page.evaluate("""() => {
      const dataTransfer = new DataTransfer();
      for (const name of "ab") dataTransfer.items.add(new File(["1"], name));
      document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
    }""")
    expect(page.locator("#file-result")).to_contain_text("one file at a time")
