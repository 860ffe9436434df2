import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from playwright.sync_api import expect

from medpredict import evaluate, load
from medpredict.bundled import bundled_rows
from medpredict.bundled.simulate import simulate_csv
from tests.helpers import DIABETES, HEADER, LINE, ROW, as_workbook, from_csv
from tests.web.steps import apply, choose, download, faults, press, upload, visit

MARKUP = "<img src=x onerror=alert(1)>"


def patients(rows=1500):
    frame = pd.read_csv(io.BytesIO(simulate_csv(rows, seed=1)))
    frame["outcome"] = (frame.outcome == "diabetes").astype(int)
    return frame[frame.glucose < 200].reset_index(drop=True)


def figure(page, title):
    return (
        page.locator("#report tr", has=page.get_by_role("rowheader", name=title, exact=True))
        .locator("td")
        .first
    )


def test_one_upload_accounts_for_every_row_and_offers_either_download(page, server):
    visit(page, server.url, "diabetes")
    page.set_viewport_size({"width": 360, "height": 640})
    lines = ["Clinic list", "", f"id,{HEADER}", f"a,{LINE[:-2]}12", "# a note"]
    upload(page, "\n".join([*lines, f"{MARKUP},{LINE.replace('155', 'x')}"]), f"{MARKUP}.csv")
    tiles = ["1 scored", "1 flagged, from 31.8%", "1 with warnings", "1 not scored"]
    expect(page.locator(".tiles li")).to_have_text(tiles)
    expect(page.locator(".tiles")).to_be_in_viewport()
    failure = f"Row 6 ({MARKUP}), which is 3 in the download: Glucose is not a number"
    for words in (failure, "Row 5: It is a comment", "Age is outside the range", "(1 row)"):
        expect(page.locator("#file-details")).to_contain_text(words)
    assert [row["id"] for row in from_csv(download(page, "as CSV")[1].decode())] == ["a", MARKUP]
    book = openpyxl.load_workbook(io.BytesIO(download(page, "as a workbook")[1]))
    assert [row[0] for row in book.active.values] == ["id", "a", MARKUP]
    assert (page.locator("main img").count(), faults(page)) == (0, [])


def test_the_sheet_a_column_and_a_unit_can_be_changed(page, server):
    visit(page, server.url, "diabetes")
    names = list(DIABETES.names)
    june = [[names[0], "2: GLU", *names[2:]], [ROW[0], 8.6025, *ROW[2:]]]
    upload(page, as_workbook(May=[names, ROW], June=june), "rows.xlsx")
    expect(page.get_by_label("Sheet")).to_have_value("May")
    choose(page, "Sheet", "June")
    expect(page.locator("#file-result")).to_contain_text("Choose each measurement’s column")
    choose(page, "Column of Glucose", "2: GLU")
    choose(page, "Glucose is in", "mmol/L")
    assert ("?column=" in page.inner_text("main"), faults(page)) == (False, [])
    apply(page)
    name, content = download(page, "as a workbook")
    scored = dict(zip(*openpyxl.load_workbook(io.BytesIO(content)).active.values, strict=True))
    expected = server.client.post("/predict/diabetes", json={"features": ROW}).json()["probability"]
    assert (name, scored["probability"]) == ("rows-scored.xlsx", expected)


def test_the_other_models_file_is_named_and_its_labels_are_asked_about(page, server):
    visit(page, server.url, "diabetes")
    upload(page, bundled_rows("breast-cancer").replace(b"malignant", b"0").replace(b"benign", b"1"))
    press(page, "Score it with Breast cancer")
    choose(page, "“0” (212 rows) means", "Had “malignant”")
    apply(page)
    expect(page.locator("#verdict .verdict")).to_contain_text("has seen some of them")


def test_a_wrong_guess_is_corrected_and_no_failure_loses_a_choice(page, server):
    rows = patients().rename(columns={"outcome": "dm_5y"})
    rows = rows.assign(type=np.resize(["außen", "innen"], len(rows)))
    visit(page, server.url, "diabetes")
    upload(page, rows.to_csv(index=False).encode("cp1252"))
    expect(page.get_by_label("Column of the outcome")).to_have_value("type")
    choose(page, "Column of the outcome", "dm_5y")
    choose(page, f"“1” ({rows.dm_5y.sum()} rows) means", "Had “diabetes”")
    choose(page, "Add subgroups by", "type")

    page.route("**/evaluate/**", lambda route: route.fulfill(status=503))
    apply(page)
    expect(page.locator("#file-result")).to_contain_text("scored, but not validated")
    page.unroute("**/evaluate/**")
    page.get_by_label("Prevalence").fill("250")
    apply(page)
    expect(page.locator("#file-result .bad")).to_contain_text("“Prevalence in %” must be")
    page.get_by_label("Prevalence").fill("10")
    choose(page, "Alphabet", "Central European")

    result = evaluate("diabetes", rows, label_column="dm_5y", prevalence=0.1)
    expect(page.locator("#verdict .verdict")).to_contain_text(result["verdict"])
    expect(page.locator("#verdict")).to_be_in_viewport()
    expect(page.locator("#report")).to_contain_text("The outcome is the column 'dm_5y', with '1'")
    expect(page.locator("#report")).to_contain_text("type: außen")
    expect(figure(page, "PPV")).to_have_text(f"{result['figures']['ppv']['value']:.3f}")


def test_a_column_of_risks_with_dates_follow_up_and_a_rival(page, server):
    rows, rng = patients(), np.random.default_rng(0)
    risk = load("diabetes").predict(rows.drop(columns="outcome")).probability
    rows = pd.DataFrame(
        {"vendor": risk.round(4), "points": (rows.bmi.fillna(30) // 5), "status": rows.outcome}
    )
    rows["status"] = np.where(rng.random(len(rows)) < 0.05, 2, rows.status)
    rows = rows.assign(
        years=rng.uniform(0, 9, len(rows)).round(2),
        seen=np.resize(["2019-02-03", "2020-11-30"], len(rows)),
    )
    visit(page, server.url, "diabetes")
    upload(page, rows.to_csv(index=False))
    choose(page, "Risks to judge", "The column vendor")
    apply(page)
    expect(page.locator("#file-result")).to_contain_text("say below which column")
    for label, option in (
        ("Column of the outcome", "status"),
        ("Length of follow-up", "years"),
        ("“1” (", "Had the outcome"),
        ("“2” (", "Had another event that rules it out"),
        ("Over time, by seen", "By year"),
        ("Compare with the score in", "points"),
    ):
        choose(page, label, option)
    apply(page)
    expect(page.get_by_label("The risk is within")).to_be_focused()
    page.get_by_label("The risk is within").fill("5")
    apply(page)
    options = {"label_column": "status", "time_column": "years", "horizon": 5, "competing_label": 2}
    auc = evaluate(data=rows, risk_column="vendor", **options)["figures"]["auc"]["value"]
    expect(figure(page, "AUC")).to_have_text(f"{auc:.3f}")
    for words in ("Over time: seen:year", "Against the column 'points'", "had a competing event"):
        expect(page.locator("#report")).to_contain_text(words)


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [360, 1280])
def test_the_report_is_accessible_and_opens_and_prints_whole(page, server, scheme, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    visit(page, server.url, "diabetes")
    upload(page, simulate_csv(1500, seed=1, prevalence=0.05))
    verdict = page.locator("#verdict .verdict")
    expect(verdict).to_contain_text("overstates the risk")
    expect(verdict).to_contain_text("What to do.")
    expect(verdict).to_have_css("border-left-width", "6px")
    expect(page.locator("#file-details")).to_contain_text("Glucose is lower than in training")
    assert faults(page) == []
    assert b"<svg" in download(page, "Download the report")[1]
    with page.expect_popup() as opened:
        press(page, "Open the report")
    expect(opened.value.locator(".verdict")).to_have_css("border-left-width", "6px")
    page.emulate_media(media="print")
    assert page.evaluate(
        "(({ scrollHeight, clientHeight }) => scrollHeight <= clientHeight)(report)"
    )
    expect(page.locator("#report").get_by_text("Made by medpredict")).to_be_visible()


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


def test_advice_names_a_field_of_the_page(page, server):
    visit(page, server.url, "diabetes")
    frame = patients()
    upload(page, frame[(frame.outcome == 0) | (frame.index % 5 == 0)].to_csv(index=False))
    expect(page.locator("#verdict .verdict")).to_contain_text("again with “Prevalence in %” and")
    expect(page.get_by_label("Prevalence in %")).to_be_visible()
