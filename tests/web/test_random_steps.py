"""After any steps, a result on the page is what the API gives for the inputs that are shown."""

import io
import random
import re
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from medpredict import load, save
from medpredict.bundled.simulate import simulate_csv
from medpredict.model.predictor import Calibration
from scripts.launch import free_port, medpredict
from tests.helpers import as_workbook, eventually, in_process
from tests.web.steps import download, look_again, settle, upload, visit

STEPS = 60
OLD = load("diabetes")
NEW = replace(OLD, calibration=Calibration(-1), threshold=0.2)
MEANINGS = {
    "Had the outcome": "positive_label",
    "Did not have it": "negative_label",
    "Had a competing event": "competing_label",
}
COLUMNS = {
    "Risks to judge": "risk_column",
    "Column of the outcome": "label_column",
    "Length of follow-up": "time_column",
    "Compare with the score in": "against_column",
}
SCALES = {"Scale of the risks": "risk_scale", "That score’s scale": "against_scale"}
NUMBERS = {
    "Threshold in": "threshold",
    "That score’s threshold": "against_threshold",
    "Prevalence": "prevalence",
    "Time horizon": "horizon",
}
# Each field's label and what it shows, as a person would read them.
READ_PANEL = """() => [...document.querySelectorAll("#reading :is(select, input)")].map(
  (each) => [each.labels[0].textContent, each.selectedOptions?.[0].text ?? each.value])"""


def cohort(seed):
    rows = pd.read_csv(io.BytesIO(simulate_csv(300, seed=seed)))
    rng = np.random.default_rng(seed)
    return rows.assign(
        outcome=(rows.outcome == "diabetes").astype(int),
        vendor=(rows.glucose.fillna(120) / 400).clip(upper=0.9),
        years=rng.integers(1, 40, len(rows)),
        site=rng.choice(["north", "south"], len(rows)),
    )


def cells(rows):
    return [list(rows), *rows.astype(object).where(rows.notna(), None).to_numpy().tolist()]


FILES = {
    "a.csv": cohort(1).to_csv(index=False).encode(),
    "b.csv": cohort(2).to_csv(index=False).encode(),
    "c.xlsx": as_workbook(May=cells(cohort(3)), June=cells(cohort(4).iloc[:, ::-1])),
}


def queries_shown(page):
    """The queries for scoring and for validating, from the panel's text alone."""
    fields = dict(page.evaluate(READ_PANEL))
    scoring, validating = [], []
    for feature in OLD.task.features:
        pattern = rf"Column of {feature.label}( \(.*)?"
        for column in (text for label, text in fields.items() if re.fullmatch(pattern, label)):
            unit = fields.get(f"{feature.label} is in")
            key = f"{feature.name} ({unit})" if unit else feature.name
            scoring.append(("column", f"{key}={'' if column.startswith('None') else column}"))
    for label, text in fields.items():
        if label == "Sheet":
            scoring.append(("sheet", text))
        elif label == "Patient’s id":
            validating.append(("group_column", "" if text == "None" else text))
        elif label in COLUMNS and text not in ("None", "The model’s"):
            validating.append((COLUMNS[label], text))
        elif label in SCALES:
            validating.append((SCALES[label], text.split(",")[0].lower()))
        elif text in MEANINGS:
            validating.append((MEANINGS[text], label.split("”")[0].removeprefix("“")))
        for name in (name for start, name in NUMBERS.items() if label.startswith(start) and text):
            number = float(text) / (100 if label.endswith("%") else 1)
            (scoring if name == "threshold" else validating).append((name, number))
    for text in page.get_by_text("Remove the subgroups of").all_text_contents():
        validating.append(("by", text.split()[-1]))
    if fields.get("Periods"):
        column, period = fields["Over time, by the dates in"], fields["Periods"].split()[1]
        validating.append(("by", f"{column}:{period}"))
    return scoring, scoring + validating


class Walk:
    def __init__(self, page, folder, oracles, seed):
        self.page, self.folder, self.oracles = page, folder, oracles
        self.random, self.port, self.model = random.Random(seed), free_port(), OLD
        self.service, self.server = ExitStack(), None
        self.checked = set()

    def start(self):
        self.server = self.service.enter_context(medpredict(port=self.port, model_dir=self.folder))

    def stop_or_start(self):
        if self.server:
            self.service.close()
            self.server = None
        else:
            self.start()

    def swap_the_model(self):
        self.model = NEW if self.model is OLD else OLD
        save(self.model, self.folder / "diabetes.joblib")
        if self.server:
            eventually(lambda: self.model.version in self.server.client.get("/models").text)

    def notice(self):
        look_again(self.page)
        if self.server:
            expect(self.page.locator("#card")).to_contain_text(self.model.version)

    def drop(self):
        name = self.random.choice(sorted(FILES))
        upload(self.page, FILES[name], name)

    def choose(self):
        if selects := self.page.locator("#reading select:visible:not(#encoding)").all():
            asking = [each for each in selects if each.input_value() == "Choose…"]
            select = self.random.choice(asking[:2] + asking[:2] + selects)
            select.select_option(index=self.random.randrange(select.locator("option").count()))

    def type(self):
        if inputs := self.page.locator("#reading input").all():
            self.random.choice(inputs).fill(self.random.choice(["", "10", "25"]))

    def apply(self):
        for button in self.page.locator("#apply, #file-status .primary").all():
            button.click()

    def download(self):
        heading = "".join(self.page.locator("#file-result > h3").all_text_contents())
        if self.server and self.page.locator(".tiles").count() and self.model.version in heading:
            name, content = download(self.page, "as CSV")
            assert name == self.name_shown().split(".")[0] + "-scored.csv"
            assert content == self.ask("/predict/diabetes/file", 0, "text/csv").content
            self.checked.add("download")

    def name_shown(self):
        return self.page.locator("#reading h3").inner_text().split()[1]

    def version_shown(self):
        return re.search(r"version (\w{12})", self.page.inner_text("#card"))[1]

    def ask(self, path, which, accept="application/json"):
        query, content = queries_shown(self.page)[which], FILES[self.name_shown()]
        oracle = self.oracles[self.version_shown()]
        reply = oracle.post(path, params=query, content=content, headers={"Accept": accept})
        assert reply.status_code == 200, reply.text
        return reply

    def check(self):
        page = self.page
        if page.locator(".tiles").count():
            reply = self.ask("/predict/diabetes/file", 0).json()
            labels = [row.get("prediction") for row in reply["predictions"]]
            tiles = page.inner_text(".tiles").split()
            counts = len(labels) - labels.count(None), labels.count("diabetes")
            assert (int(tiles[0]), int(tiles[2])) == counts
            assert reply["model_version"] in page.inner_text("#file-result > h3")
            self.checked.add(reply["model_version"])
        if page.locator("#report").count():
            is_of_risks = "risk_column" in dict(queries_shown(page)[1])
            result = self.ask("/evaluate" if is_of_risks else "/evaluate/diabetes", 1).json()
            for name, title in (("auc", "AUC"), ("sensitivity", "Sensitivity"), ("ppv", "PPV")):
                heading = page.get_by_role("rowheader", name=title, exact=True)
                cell = page.locator("#report tr", has=heading).locator("td").first
                if (value := result["figures"][name]["value"]) is not None:
                    assert cell.inner_text() == f"{value:.3f}"
            self.checked.add("report")


@pytest.fixture(scope="module")
def oracles(tmp_path_factory):
    """The API of each version, apart from the service that is stopped and swapped."""
    with ExitStack() as stack:
        clients = {}
        for model in (OLD, NEW):
            folder = tmp_path_factory.mktemp("oracle")
            save(model, folder / "diabetes.joblib")
            clients[model.version] = stack.enter_context(in_process(model_dir=folder))
        yield clients


@pytest.mark.parametrize("seed", [1])
def test_what_is_shown_as_current_is_what_the_api_gives(page, model_dir, oracles, seed):
    walk = Walk(page, model_dir, oracles, seed)
    steps = [walk.drop, walk.choose, walk.type, walk.apply, walk.download]
    steps += [walk.swap_the_model, walk.notice, walk.stop_or_start]
    with walk.service:
        walk.start()
        page.clock.install()
        page.clock.pause_at(4e9)  # so that the page looks at the service only when a step says so
        visit(page, walk.server.url, "diabetes")
        walk.drop()
        for _ in range(STEPS):
            weights = [3, 4, 3, 7, 3, 1.5, 1.5, 0.5 if walk.server else 10]
            walk.random.choices(steps, weights)[0]()
            settle(page)
            page.wait_for_timeout(60)  # A result is followed by a look at the service.
            walk.check()
    assert walk.checked == {"download", "report", OLD.version, NEW.version}
