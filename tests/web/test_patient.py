import json
import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from medpredict import build, load, save, train
from medpredict.task.definition import Task
from medpredict.task.feature import Feature
from scripts.launch import medpredict
from scripts.tasks import example, training_rows
from tests.helpers import BREAST, HEADER, LINE, PATIENT, ROOT, as_csv, eventually, metric
from tests.web.steps import faults, paste, press, visit

RISK = load("diabetes").predict(PATIENT).probability[0]
HIGHER = "\t".join(map(str, example(BREAST, "Higher risk")))


def test_by_keyboard_alone_hit_errors_correct_them_and_switch_a_unit(page, server):
    visit(page, server.url, "diabetes")
    page.get_by_label("Pregnancies").focus()
    for text in ("4", "8,6025", None, "120/80", "32", "", None, "thin", "0,6", "45"):
        page.keyboard.type(text or "")  # None is the choice of a unit
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#error-glucose")).to_contain_text("If it is in mmol/L, choose that unit")
    expect(page.locator("#error-blood_pressure")).to_contain_text("For example, 76")
    expect(page.locator("#error-bmi")).to_contain_text("BMI must be a number")
    expect(page.locator("#field-glucose")).to_be_focused()

    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#error-glucose")).to_be_hidden()
    expect(page.locator("#error-bmi")).to_be_visible()
    page.locator("#field-blood_pressure").fill("76")
    page.locator("#field-bmi").fill("34,2")
    page.keyboard.press("Enter")
    expect(page.locator("#probability")).to_have_text(f"{RISK:.1%}")
    expect(page.locator("#result")).to_contain_text("within five years")
    expect(page.locator("#what-if")).to_contain_text("not the effect of treatment")
    expect(page.locator("#what-if figure").first).to_contain_text("mmol/L")

    page.locator("#field-glucose").fill("11,1")
    expect(page.locator("#probability, #what-if figure")).to_have_count(0)
    page.keyboard.press("Enter")
    expect(page.locator("#probability")).to_have_text("100%")
    expect(page.locator("#meaning")).to_contain_text("meets the diagnostic criterion")


def test_a_paste_ends_the_last_answer_and_a_refused_one_leaves_no_value(page, server):
    visit(page, server.url, "breast-cancer")
    press(page, "Lower risk")
    expect(page.locator("#meaning")).to_contain_text("this one is not flagged")
    assert not re.search(r"log.odds|−0\.0\b|min leaf 0", page.inner_text("main"), re.IGNORECASE)
    paste(page, f"842302\tM\t{HIGHER.replace('.', ',')}\t\r\n")
    expect(page.locator("#meaning")).to_contain_text("a reason to look closer, not a diagnosis")
    expect(page.locator(".verdict .purpose")).to_contain_text("mass is malignant")

    page.set_viewport_size({"width": 360, "height": 640})
    for text, cause in (
        ("\t".join(BREAST.names), "Copy 30 cells"),
        ("1\t2\t3", "Copy 30 cells"),
        (f"{HIGHER}\n{HIGHER}", "one patient"),
    ):
        press(page, "Lower risk")
        paste(page, text)
        expect(page.locator("#result .bad")).to_contain_text(cause)
        expect(page.locator("#result .bad")).to_be_in_viewport()
        expect(page.locator("#field-mean_radius")).to_have_value("")


def test_a_pasted_header_quotes_and_units(page, server):
    visit(page, server.url, "diabetes")
    header = ["Note", *HEADER.replace("glucose", "Glucose (mmol/L)").split(",")[::-1]]
    paste(
        page, as_csv([header, ["a, b", *LINE.replace("155", "8.6025").split(",")[::-1]]], quoting=1)
    )
    expect(page.locator("#probability")).to_have_text(f"{RISK:.1%}")
    expect(page.locator("#unit-glucose")).to_have_value("mmol/L")


def test_all_wisconsin_rows_pasted_with_decimal_commas_give_the_apis_values(client):
    for number, (row, label) in enumerate(zip(*training_rows(BREAST), strict=True)):
        cells = [str(842302 + number), "BM"[label], *(f"{x:g}".replace(".", ",") for x in row)]
        read = client.post("/models/breast-cancer/read", json={"text": "\t".join(cells)}).json()
        assert list(read["values"].values()) == row.tolist()


def test_values_are_kept_across_models_and_the_address_is_followed(page, server):
    visit(page, server.url, "breast-cancer")
    page.locator("#field-mean_radius").fill("15,1")
    page.evaluate("location.hash = 'diabetes'")
    expect(page.locator("#field-age")).to_be_visible()
    page.get_by_text("Breast cancer", exact=True).click()
    expect(page.locator("#field-mean_radius")).to_have_value("15,1")
    page.go_back()
    expect(page.locator("#field-age")).to_be_visible()


def test_a_risk_just_below_the_threshold_does_not_read_as_equal_to_it(page, server):
    visit(page, server.url, "diabetes")
    shown = page.evaluate("import('./static/wording.js').then((it) => it.percents(0.34496, 0.345))")
    assert shown == ["34.496%", "34.500%"]


def test_what_if_curves_are_the_predictions_and_are_not_counted(client):
    before = metric(client, "predictions_total")
    curves = client.post("/predict/diabetes/what-if", json=PATIENT).json()["curves"]
    assert metric(client, "predictions_total") == before
    model = load("diabetes")
    for feature in model.card["features"]:
        values, probability = curves[feature["name"]].values()
        assert [values[0], values[-1]] == feature["training_range"]
        assert (
            model.predict([PATIENT | {feature["name"]: x} for x in values]).probability.tolist()
            == probability
        )


def test_a_users_own_model_gets_choices_and_its_text_stays_text(page, tmp_path):
    rng, markup = np.random.default_rng(0), "<img src=x onerror=alert(1)>"
    features = (
        Feature(name="age", range=(18, 110), title=markup),
        Feature(name="sex", levels=("female", "male"), optional=True),
    )
    rows = pd.DataFrame(
        {"age": rng.integers(20, 90, 400), "sex": rng.choice(["female", "male"], 400)}
    )
    labels = rows.age + 15 * (rows.sex == "male") + rng.normal(0, 15, 400) > 65
    model = train(
        Task(name="heart", labels=("well", "ill"), features=features), rows, labels=labels
    )
    save(model, tmp_path / "heart.joblib")
    with medpredict(model_dir=tmp_path) as server:
        visit(page, server.url, "heart")
        paste(page, "SEX\tage\nMale\t60")
        expect(page.locator("#probability")).to_have_text(
            f"{model.predict({'age': 60, 'sex': 'male'}).probability[0]:.1%}"
        )
        expect(page.locator("#field-sex")).to_have_value("male")
        expect(page.locator("#what-if .bars li")).to_have_count(2)
        expect(page.locator("main img")).to_have_count(0)
        assert faults(page) == []


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize(("width", "model"), [(360, "breast-cancer"), (1280, "diabetes")])
def test_axe_finds_no_fault(page, server, scheme, width, model):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    visit(page, server.url, model)
    press(page, "Predict")
    expect(page.locator("#result .bad")).to_be_visible()
    assert faults(page) == []
    press(page, "Higher risk")
    expect(page.locator("#probability")).to_be_visible()
    assert faults(page) == []
    if width == 360:  # each of the 30 fields keeps its heading
        assert page.locator(".group label:visible").count() == 30


def test_a_paste_keeps_the_chosen_unit_and_a_lone_value_goes_into_its_field(page, server):
    visit(page, server.url, "diabetes")
    page.locator("#unit-glucose").select_option("mmol/L")
    paste(page, LINE.replace("155", "8.6025").replace(",", "\t"))
    expect(page.locator("#probability")).to_have_text(f"{RISK:.1%}")
    page.locator("#field-age").clear()
    paste(page, LINE.replace("155", "8.6025"))
    expect(page.locator("#probability")).to_have_text(f"{RISK:.1%}")
    page.locator("#field-pregnancies").clear()
    paste(page, "76 mm Hg")
    expect(page.locator("#field-pregnancies")).to_have_value("76 mm Hg")
    page.route("**/read?*", lambda route: route.abort())
    paste(page, LINE)
    expect(page.locator("#result")).to_contain_text("cannot be reached")
    expect(page.locator("#field-glucose")).to_have_value("")
    expect(page.locator("#unit-glucose")).to_have_value("mmol/L")


def test_messages_use_the_unit_on_screen_and_its_hinted_bounds_are_accepted(page, server):
    page.set_viewport_size({"width": 360, "height": 640})
    visit(page, server.url, "diabetes")
    press(page, "Lower risk")
    page.locator("#unit-glucose").select_option("mmol/L")
    press(page, "Predict")
    hint = page.inner_text("#range-glucose")
    expect(page.locator("#error-glucose")).to_contain_text(f"{hint} mmol/L. If it is in mg/dL")
    expect(page.locator("label[for=field-glucose]")).to_be_in_viewport()
    page.locator("#field-diabetes_pedigree_function").fill("1,222")
    for bound in hint.split(" to "):
        page.locator("#field-glucose").fill(bound)
        press(page, "Predict")
        expect(page.locator("#probability")).to_be_visible()


def test_charts_give_exact_values_with_round_ticks_on_one_scale(page, server):
    visit(page, server.url, "diabetes")
    paste(page, LINE)
    chart = page.get_by_role("slider", name="Risk against Pregnancies")
    expect(chart).to_have_attribute("aria-valuetext", f"Risk {RISK:.1%} at 4")
    chart.press("ArrowRight")
    risk = load("diabetes").predict(PATIENT | {"pregnancies": 5}).probability[0]
    expect(chart.locator("+ .readout")).to_have_text(f"Risk {risk:.1%} at 5")
    chart.hover(position={"x": 1, "y": 50})
    expect(chart.locator("+ .readout")).to_contain_text("at 0")
    assert chart.locator(".tick").all_text_contents() == ["0", "5", "10", "15", "20"]
    charts = page.locator("#what-if svg").all()
    assert len({tuple(each.locator(".end").all_text_contents()) for each in charts}) == 1
    expect(page.locator("#card")).to_contain_text("When it does not flag, it is right in")


def test_an_equation_looks_finished_and_each_example_in_the_docs_gives_its_risk(page, tmp_path):
    model = build(ROOT / "docs/examples/framingham.toml")
    save(model, tmp_path / "cvd.joblib")
    with medpredict(model_dir=tmp_path) as server:
        visit(page, server.url, "cvd")
        press(page, "A smoker of 61")
        headline = re.compile("^10.5% chance.*heart failure within 10 years")
        expect(page.locator(".verdict")).to_contain_text(headline)
        paste(page, "F\t61\t180\t47\t124\tN\tY\tN")
        expect(page.locator(".verdict")).to_contain_text(headline)
        expect(page.locator("#what-if .bars .guide")).to_have_count(8)
        tracks = page.locator("#what-if .track").all()
        assert len({round(track.bounding_box()["width"]) for track in tracks}) == 1
        expect(page.locator("#reference")).to_contain_text("Total cholesterol: 180 mg/dL")
        expect(page.locator(".formula").first).to_contain_text("log([HDL cholesterol])")
        for words in ("D'Agostino", "has not been measured here", "2.32888"):
            expect(page.locator("#card")).to_contain_text(words)
        assert not re.search("undefined|null|NaN|training", page.text_content("#card"))
        assert (page.locator("#card :is(dd, .plots):empty").count(), faults(page)) == (0, [])
        paste(page, "F\t61\t180\t47\t124\tN\tsometimes\tN")
        expect(page.locator("#error-smoker")).to_have_text("Smoker must be one of no, yes.")
        expect(page.locator("#field-smoker")).to_have_value("sometimes")

        for path, item in server.client.get("/openapi.json").json()["paths"].items():
            content = item.get("post", {}).get("requestBody", {}).get("content", {})
            url = path.replace("{version}", model.version)
            bodies = content.get("application/json", {}).get("examples", {}).values()
            replies = [server.client.post(url, json=body["value"]) for body in bodies]
            if "text/csv" in content and path.startswith("/predict"):
                replies.append(server.client.post(path, content=content["text/csv"]["example"]))
            for reply in replies:
                assert re.search(r"0\.1048|0\.1562|0\.0423", reply.text), path


def test_a_pasted_row_fills_what_it_can_and_marks_each_bad_cell(page, server):
    visit(page, server.url, "diabetes")
    for separator in "\t,;":
        press(page, "Lower risk")
        paste(page, separator.join(["4", "", "76", "32", "", "thin", "0.6", "45"]))
        expect(page.locator("#error-glucose")).to_contain_text("is needed")
        expect(page.locator("#error-bmi")).to_contain_text("must be a number")
        expect(page.locator("#field-age")).to_have_value("45")
        expect(page.locator("#field-insulin")).to_have_value("")


@pytest.mark.parametrize("width", [360, 1280])
def test_the_grid_reads_in_the_order_of_a_pasted_row(page, server, width):
    page.set_viewport_size({"width": width, "height": 800})
    visit(page, server.url, "breast-cancer")
    boxes = {name: page.locator(f"#field-{name}").bounding_box() for name in BREAST.names}
    on_screen = sorted(boxes, key=lambda name: (round(boxes[name]["y"]), boxes[name]["x"]))
    assert on_screen == list(BREAST.names)


def test_a_limit_is_flagged_and_warnings_use_the_chosen_unit(page, server):
    visit(page, server.url, "diabetes")
    paste(page, LINE.replace("155", "<140"))
    expect(page.locator("#result .warn")).to_contain_text("was given as a limit")
    page.locator("#unit-glucose").select_option("mmol/L")
    page.locator("#field-glucose").fill("25")
    press(page, "Predict")
    expected = [re.compile("mmol/L, rounded"), re.compile("of 11.1 mmol/L or more")]
    expect(page.locator("#result .warn")).to_have_text(expected)


def test_the_headline_and_its_caveat_are_on_a_phones_screen_and_numbers_stay_whole(page, server):
    page.set_viewport_size({"width": 360, "height": 640})
    visit(page, server.url, "diabetes")
    for patient in ("Lower risk", "Higher risk"):
        press(page, patient)
        expect(page.locator(".verdict")).to_contain_text("within five years")
        expect(page.locator("#meaning")).to_contain_text("not a diagnosis")
        expect(page.locator(".verdict")).to_be_in_viewport(ratio=1)
    visit(page, server.url, "breast-cancer")
    for summary in page.locator("#card summary").all():
        summary.click()
    lines = "all => all.map((each) => each.getClientRects().length)"
    assert set(page.locator("#card .number").evaluate_all(lines)) == {1}
    assert not re.search(r"\w_\w|\btrue\b", page.inner_text("#card"))


def test_a_readout_rests_on_its_dot_and_returns_to_it(page, server):
    visit(page, server.url, "diabetes")
    paste(page, LINE)
    expect(page.locator("#probability")).to_be_visible()
    for name in ("Risk against Age", "Cases caught against False alarms"):
        chart = page.get_by_role("slider", name=name)
        readout = chart.locator("+ .readout")
        at_rest = readout.inner_text()
        for axis in ("cx", "cy"):
            place = chart.locator(".dot").get_attribute(axis)
            expect(chart.locator(".cursor")).to_have_attribute(axis, place)
        chart.hover(position={"x": 1, "y": 50})
        expect(readout).not_to_have_text(at_rest)
        page.mouse.move(0, 0)
        expect(readout).to_have_text(at_rest)
        chart.press("End")
        expect(readout).not_to_have_text(at_rest)
        chart.blur()
        expect(readout).to_have_text(at_rest)


def test_a_tap_and_a_drag_read_round_values_in_the_chosen_unit(browser, server):
    phone = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}
    with browser.new_context(**phone) as context:
        page = context.new_page()
        visit(page, server.url, "diabetes")
        page.locator("#unit-glucose").select_option("mmol/L")
        paste(page, LINE.replace("155", "8.6025"))
        chart = page.get_by_role("slider", name=re.compile("Risk against .*glucose", re.IGNORECASE))
        readout = chart.locator("+ .readout")
        chart.tap(position={"x": 80, "y": 80})
        expect(readout).to_have_text(re.compile(r"at [2-5](\.\d)? mmol/L"))

        box, touch = chart.bounding_box(), context.new_cdp_session(page)
        for kind, x in (("Start", 80), ("Move", 140), ("Move", 270), ("End", None)):
            points = [{"x": box["x"] + x, "y": box["y"] + 80}] if x else []
            touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
            page.wait_for_timeout(150)  # or it is a fling, which the next tap only stops
        expect(readout).to_have_text(re.compile(r"at 1\d(\.\d)? mmol/L"))
        page.locator("#what-if-title").tap()
        expect(readout).to_have_text(f"Risk {RISK:.1%} at 8.6025 mmol/L")


def test_each_risk_that_is_shown_is_logged_and_none_is_counted(page, tmp_path):
    log = tmp_path / "audit.log"
    with medpredict(audit_log=log) as server:
        visit(page, server.url, "diabetes")
        paste(page, LINE)
        shown = [page.inner_text("#probability")]
        for glucose in range(140, 195):
            page.locator("#field-glucose").fill(str(glucose))
            page.keyboard.press("Enter")
            shown.append(page.inner_text("#probability"))
        logged = [json.loads(line)["probability"] for line in log.read_text().splitlines()]
        assert [f"{risk:.1%}" for risk in logged] == shown
        assert metric(server.client, "predictions_total") == 0
        assert server.client.get("/models/diabetes/drift").json()["rows"] == 0


SEPSIS = """
name = "{name}"
labels = ["well", "sepsis"]
threshold = 0.2
source = "Invented for a test."
equation.risk = "(crp + constructor + toString + 10 * (ward == 'a')) / 2000"
features.crp = {{ range = [0, 500], unit = "{unit}" }}
features.constructor = {{ range = [0, 500], {units} }}
features.toString = {{ range = [0, 500] }}
features.ward = {{ levels = ["a", "{level}"] }}
examples.One = {{ crp = 12, constructor = 8, toString = 70, ward = "a" }}
expected_risks.One = 0.05
"""


def test_a_value_is_never_read_in_a_new_versions_unit(page, tmp_path):
    folder = tmp_path / "models"
    folder.mkdir()

    def publish(name, **parts):
        (tmp_path / "task.toml").write_text(SEPSIS.format(name=name, **parts))
        model = build(tmp_path / "task.toml")
        save(model, folder / f"{name}.joblib")
        return model.version

    names = "hidden", "constructor"
    for name in names:
        publish(name, unit="mg/L", units='unit = "g"', level="b")
    with medpredict(model_dir=folder) as server:
        for name in names:
            visit(page, server.url, name)
            expect(page.locator("#field-constructor")).to_have_value("")
            press(page, "One")
            expect(page.locator("#probability")).to_have_text("5.0%")
        for name in names:
            units = 'unit = "dg", other_units = { g = 10 }'
            version = publish(name, unit="mg/dL", units=units, level="c")
            eventually(lambda new=version: metric(server.client, "model_info", version=new))
        press(page, "Predict")
        for name in reversed(names):
            visit(page, server.url, name)
            expect(page.locator("#note-crp")).to_contain_text("“12 mg/L” was cleared")
            expect(page.locator("#note-ward")).to_contain_text("other choices")
            expect(page.locator("#note-constructor")).to_contain_text("still in g")
            expect(page.locator("#field-crp")).to_have_value("")
            expect(page.locator("#field-toString")).to_have_value("70")
            expect(page.locator("#probability")).to_have_count(0)
        page.locator("#field-crp").fill("40")
        page.locator("#field-ward").select_option("a")
        press(page, "Predict")
        expect(page.locator("#probability")).to_have_text("10.0%")
        expect(page.locator("#note-crp")).to_be_hidden()


def test_a_unit_that_a_pasted_header_states_is_for_that_patient_only(page, server):
    visit(page, server.url, "diabetes")
    paste(page, f"{HEADER.replace('insulin', 'insulin (pmol/L)')}\n{LINE}")
    expect(page.locator("#unit-insulin")).to_have_value("pmol/L")
    paste(page, f"{HEADER}\n{LINE}")
    expect(page.locator("#unit-insulin")).to_have_value("")
