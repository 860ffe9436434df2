import io
import os

import numpy as np
import openpyxl
import pandas as pd
import pytest
from playwright.sync_api import expect

from medpredict import evaluate, load
from medpredict.bundled import bundled_rows
from medpredict.bundled.simulate import simulate_csv
from scripts.launch import medpredict
from tests.helpers import DIABETES, HEADER, LINE, ROW, as_workbook, from_csv
from tests.web.steps import apply, choose, download, faults, press, shown, upload, visit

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
    failure = f"Row 6 (id {MARKUP}), which is 3 in the download: Glucose is not a number"
    for words in (failure, "Row 5: It is a comment", "Age is outside the range", "(1 row)"):
        expect(page.locator("#file-result")).to_contain_text(words)
    assert [row["id"] for row in from_csv(download(page, "as CSV")[1].decode())] == ["a", MARKUP]
    book = openpyxl.load_workbook(io.BytesIO(download(page, "as a workbook")[1]))
    assert [row[0] for row in book.active.values] == ["id", "a", MARKUP]
    assert (page.locator("main img").count(), faults(page)) == (0, [])


def test_the_sheet_a_column_and_a_unit_can_be_changed(page, server):
    visit(page, server.url, "diabetes")
    names = list(DIABETES.names)
    june = [[names[0], "2: GLU", *names[2:]], [ROW[0], 8.6025, *ROW[2:]]]
    upload(page, as_workbook(May=[names, ROW], June=june), "rows.xlsx")
    choose(page, "Sheet", "June")
    expect(shown(page, "Column of Glucose")).to_have_text("Choose…")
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
    expect(page.locator(".tiles")).to_contain_text("569 scored")
    choose(page, "“0” (212 rows) means", "Had the outcome")
    choose(page, "“1” (357 rows) means", "Did not have it")
    apply(page)
    expect(page.locator("#verdict .verdict")).to_contain_text("has seen some of them")


def test_a_wrong_guess_is_corrected_and_no_failure_loses_a_choice(page, server):
    rows = patients().rename(columns={"outcome": "dm_5y"})
    rows = rows.assign(type=np.resize(["außen", "innen"], len(rows)))
    visit(page, server.url, "diabetes")
    upload(page, rows.to_csv(index=False).encode("cp1252"))
    expect(page.get_by_label("Column of the outcome")).to_have_value("type")
    choose(page, "Column of the outcome", "dm_5y")
    choose(page, f"“1” ({rows.dm_5y.sum()} rows) means", "Had the outcome")
    choose(page, "“0” (", "Did not have it")
    choose(page, "Add subgroups by", "type")

    page.route("**/evaluate/**", lambda route: route.fulfill(status=503))
    apply(page)
    expect(page.locator("#file-result")).to_contain_text("scored, but not validated")
    page.unroute("**/evaluate/**")
    page.get_by_label("Prevalence").fill("250")
    apply(page)
    expect(page.locator("#prevalence-error")).to_contain_text("a percentage between 0 and 100")
    expect(page.get_by_label("Prevalence")).to_be_focused()
    page.get_by_label("Prevalence").fill("10")
    choose(page, "Encoding", "Central European")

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
    choose(page, "Risks to judge", "vendor")
    choose(page, "Scale of the risks", "Probability, 0 to 1")
    apply(page)
    expect(page.locator("#file-result")).to_contain_text("which column holds it")
    for label, option in (
        ("Column of the outcome", "status"),
        ("Length of follow-up", "years"),
        ("“1” (", "Had the outcome"),
        ("“0” (", "Did not have it"),
        ("“2” (", "Had a competing event"),
        ("Over time", "seen"),
        ("Periods", "By year"),
        ("Compare with the score in", "points"),
        ("That score’s scale", "Points"),
    ):
        choose(page, label, option)
    apply(page)
    expect(page.get_by_label("Time horizon")).to_be_focused()
    page.get_by_label("Time horizon").fill("5")
    apply(page)
    options = {"label_column": "status", "time_column": "years", "horizon": 5, "competing_label": 2}
    auc = evaluate(data=rows, risk_column="vendor", **options)["figures"]["auc"]["value"]
    expect(figure(page, "AUC")).to_have_text(f"{auc:.3f}")
    for words in ("Over time: seen", "Against the column 'points'", "had a competing event"):
        expect(page.locator("#report")).to_contain_text(words)


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 360)])
def test_the_report_is_accessible_and_opens_and_prints_whole(page, server, scheme, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    page.clock.install()
    visit(page, server.url, "diabetes")
    upload(page, simulate_csv(1500, seed=1, prevalence=0.05))
    verdict = page.locator("#verdict .verdict")
    expect(verdict).to_contain_text("overstates the risk")
    expect(verdict).to_contain_text("What to do.")
    expect(verdict).to_have_css("border-left-width", "6px")
    expect(page.locator("#file-result")).to_contain_text("Glucose is lower than in training")
    assert faults(page) == []
    assert b"<svg" in download(page, "Download the report")[1]
    with page.expect_popup() as opened:
        press(page, "Open the report")
    expect(opened.value.locator(".verdict")).to_have_css("border-left-width", "6px")
    page.clock.run_for(120_000)
    opened.value.reload()
    expect(opened.value.locator(".verdict")).to_be_visible()
    page.evaluate("() => { window.print = () => (window.wasPrinted = true) }")
    press(page, "Print the report")
    page.emulate_media(media="print")
    assert page.evaluate("wasPrinted")
    expect(page.locator("#patient")).to_be_hidden()
    expect(verdict).to_be_visible()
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
    expect(page.locator("#verdict .verdict")).to_contain_text("prevalence with “Prevalence in %”")
    expect(page.get_by_label("Prevalence in %")).to_be_visible()


def validated(page, server, rows, name="rows.csv"):
    visit(page, server.url, "diabetes")
    upload(page, rows.to_csv(index=False), name)
    expect(page.locator("#verdict")).to_be_visible()


def test_one_threshold_gives_the_verdict_the_counts_and_both_downloads(page, server):
    rows = patients(400)
    validated(page, server, rows)
    page.get_by_label("Threshold in %").fill("20")
    expect(page.locator("#file-result > *")).to_have_count(0)
    expect(page.locator("#file-status")).to_contain_text("Press Apply")
    apply(page)

    flagged = (load("diabetes").predict(rows.drop(columns="outcome")).probability >= 0.2).sum()
    expect(page.locator(".tiles")).to_contain_text(f"{flagged} flagged, from 20%")
    sensitivity = evaluate("diabetes", rows, threshold=0.2)["figures"]["sensitivity"]["value"]
    expect(figure(page, "Sensitivity")).to_have_text(f"{sensitivity:.3f}")
    for words, read in (("as CSV", pd.read_csv), ("as a workbook", pd.read_excel)):
        scored = read(io.BytesIO(download(page, words)[1]))
        assert (scored.prediction == "diabetes").sum() == flagged


def test_a_threshold_in_percent_is_not_taken_for_points(page, server):
    rows = patients(400).assign(score=lambda rows: rows.glucose.fillna(120) // 5)
    validated(page, server, rows)
    page.get_by_label("Threshold in %").fill("35")
    choose(page, "Risks to judge", "score")
    choose(page, "Scale of the risks", "Points")
    expect(page.get_by_label("Threshold in points")).to_have_value("")
    page.get_by_label("Threshold in points").fill("25")
    apply(page)
    sensitivity = (rows.score[rows.outcome == 1] >= 25).mean()
    expect(figure(page, "Sensitivity")).to_have_text(f"{sensitivity:.3f}")


def test_no_can_be_the_event_and_a_value_that_is_not_known_is_left_out(page, server):
    rows = patients(400)
    well = np.where(rows.outcome, "no", "yes").astype(object)
    well[:5] = "lost"
    visit(page, server.url, "diabetes")
    upload(page, rows.drop(columns="outcome").assign(well=well).to_csv(index=False))
    choose(page, "Column of the outcome", "well")
    choose(page, "“no”", "Had the outcome")
    apply(page)
    expect(page.locator("#file-result")).to_contain_text("and which that they did not")
    choose(page, "“yes”", "Did not have it")
    apply(page)
    auc = evaluate("diabetes", rows[5:])["figures"]["auc"]["value"]
    expect(figure(page, "AUC")).to_have_text(f"{auc:.3f}")


def test_the_panel_offers_nothing_that_cannot_go_with_the_other_choices(page, server):
    rows = patients(400).assign(years=7, site=lambda rows: rows.index % 2)
    validated(page, server, rows.replace({"outcome": {1: "diabetes", 0: "no"}}))

    def offered(label):
        return page.locator("#reading").get_by_label(label).locator("option").all_text_contents()

    assert offered("“diabetes”") == ["Not known", "Had the outcome"]
    assert offered("Column of the outcome") == ["None", "outcome", "site"]
    page.get_by_label("Prevalence").fill("10")
    choose(page, "Length of follow-up", "years")
    assert not {"outcome", "years"} & {*offered("Add subgroups"), *offered("Patient’s id")}
    expect(page.get_by_label("Prevalence")).to_have_count(0)
    page.get_by_label("Time horizon").fill("1,825")
    apply(page)
    expect(page.locator("#horizon-error")).to_contain_text("Give a number")


def test_choices_carry_over_only_to_the_same_headers_and_never_a_prevalence(page, server):
    def sheet(*names):
        return [[*names, *DIABETES.names[2:], "outcome"], [*ROW, 1], [1, 90, *ROW[2:], 0]]

    book = as_workbook(A=sheet("роды", "глюкоза"), B=sheet("глюкоза", "роды"))
    visit(page, server.url, "diabetes")
    upload(page, book, "rows.xlsx")
    choose(page, "Sheet", "A")
    choose(page, "Column of Pregnancies", "роды")
    choose(page, "Column of Glucose", "глюкоза")
    page.get_by_label("Prevalence").fill("10")
    apply(page)
    expect(page.locator(".tiles")).to_contain_text("2 scored")

    upload(page, as_workbook(Other=sheet("роды", "глюкоза")), "rows.xlsx")
    expect(page.locator("#reading")).to_contain_text("your choices were kept")
    expect(page.locator(".tiles")).to_contain_text("2 scored")
    expect(page.get_by_label("Prevalence")).to_have_value("")

    upload(page, book, "rows.xlsx")
    choose(page, "Sheet", "B")
    expect(shown(page, "Column of Glucose")).to_have_text("Choose…")
    expect(page.locator(".tiles")).to_have_count(0)


def test_the_panel_shows_the_unit_that_the_service_used(page, server):
    visit(page, server.url, "diabetes")
    upload(page, f"{HEADER.replace('glucose', 'Zucker mmol/L')}\n{LINE.replace('155', '8.6')}")
    choose(page, "Column of Glucose", "Zucker mmol/L")
    apply(page)
    expect(page.locator(".tiles")).to_contain_text("1 scored")
    expect(shown(page, "Glucose is in")).to_have_text("mmol/L")


def test_a_chosen_unit_stays_in_sight_and_is_in_the_report(page, server):
    validated(page, server, patients(400))
    choose(page, "Insulin is in", "pmol/L")
    upload(page, patients(300).to_csv(index=False), "next.csv")
    expect(page.locator("#report")).to_contain_text("Insulin was read in pmol/L")
    expect(page.get_by_label("Insulin is in")).to_be_visible()


def test_meanings_do_not_carry_over_to_other_codes(page, server):
    rows = patients(400)
    visit(page, server.url, "diabetes")
    upload(page, rows.assign(outcome=rows.outcome + 1).to_csv(index=False))
    choose(page, "“1”", "Did not have it")
    upload(page, rows.to_csv(index=False), "next.csv")
    expect(page.locator("#verdict")).to_be_visible()
    expect(shown(page, "“1”")).to_have_text("Had the outcome")


def test_the_outline_counts_every_row_of_a_file_that_is_sorted_by_outcome(client):
    content = f"{HEADER},outcome\n" + f"{LINE},0\n" * 70_000 + "# a note\n" + f"{LINE},1\n" * 3
    outline = client.post("/models/diabetes/outline", content=content).json()
    assert outline["columns"][-1]["values"] == [["0", 70_000], ["1", 3]]
    assert (outline["positive_label"], outline["negative_label"]) == (["1"], ["0"])


def test_dates_that_cannot_be_read_say_why(page, server):
    validated(page, server, patients(400).assign(seen="03/04/19"))
    choose(page, "Over time", "seen")
    apply(page)
    expect(page.locator("#file-result .bad")).to_contain_text("Write each date as")


def test_a_download_belongs_to_its_result(page, server):
    validated(page, server, patients(400), "first.csv")
    held = []
    page.route("**/file?*first*", lambda route: held.append(route))
    press(page, "Download the scored file as a workbook")
    expect(page.locator("#download progress")).to_be_visible()
    held.pop().abort()
    expect(page.locator("#download")).to_contain_text("Nothing was saved")
    expect(page.locator("#verdict")).to_be_visible()

    press(page, "Download the scored file as a workbook")
    upload(page, LINE, "second.csv")
    expect(page.locator(".tiles")).to_contain_text("1 scored")
    with page.expect_download() as started:
        held.pop().continue_()
    assert started.value.suggested_filename == "first-scored.xlsx"


def test_a_file_that_was_edited_on_disk_is_not_an_outage(page, server, tmp_path):
    file = tmp_path / "rows.csv"
    file.write_text(LINE)
    os.utime(file, (1e9, 1e9))
    visit(page, server.url, "diabetes")
    page.set_input_files("#file", file)
    expect(page.locator(".tiles")).to_be_visible()
    file.write_text(f"{LINE}\n{LINE}")
    apply(page)
    expect(page.locator("#file-result")).to_contain_text("has been changed or moved")


def test_a_file_counts_once_for_drift_and_every_risk_is_logged(page, tmp_path):
    rows, log = patients(200).drop(columns="outcome"), tmp_path / "audit.log"
    with medpredict(audit_log=log) as server:
        visit(page, server.url, "diabetes")
        upload(page, rows.to_csv(index=False))
        page.get_by_label("Threshold in %").fill("20")
        apply(page)
        download(page, "as a workbook")
        assert server.client.get("/models/diabetes/drift").json()["rows"] == len(rows)
    assert len(log.read_text().splitlines()) == 3 * len(rows)
