"""What the page shows has no flag, task key, query parameter, command or raw name."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from medpredict import recalibrate, save, train
from medpredict.task.definition import Task
from medpredict.task.feature import Feature
from tests.helpers import in_process

TASK = Task(
    name="heart_study",
    labels=("no_event", "event"),
    features=(
        Feature(name="risk", title="Frailty", range=(-9, 9), guessed=True),
        Feature(
            name="blood_pressure",
            unit="mmHg",
            other_units={"kPa": 7.5},
            range=(60, 260),
            at_least="low_pressure",
            diagnostic_from=250,
            guessed=True,
        ),
        Feature(name="low_pressure", range=(20, 200), optional=True),
        Feature(name="smokes_now", levels=("no", "yes"), guessed=True),
        Feature(name="rare_test", range=(0, 9), optional=True, missing_is_informative=True),
    ),
)
NOT_FOR_READERS = re.compile(r"\w_\w|--\w|\w=|`|features\.\w|:(year|month)|medpredict [a-z]|option")
TITLED = """async ([model, texts]) => {
  const { titled } = await import("/static/wording.js");
  return texts.map((text) => titled(model, text));
}"""


def cohort(size=2000, seed=0, shift=lambda rows: 0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "risk": rng.normal(-1, 1.3, size).round(3),
            "blood_pressure": rng.uniform(110, 180, size).round(),
            "low_pressure": rng.uniform(60, 100, size).round(),
            "smokes_now": rng.choice(["no", "yes"], size),
            "rare_test": np.nan,
            "seen": rng.choice(["2024-03-31", "2025-03-31"], size),
            "day": [f"day {number}" for number in range(size)],
            "years": rng.uniform(1, 20, size).round(1),
        }
    )
    return rows.assign(outcome=(rng.random(size) < expit(rows.risk + shift(rows))).astype(int))


def with_cells(rows, column, value):
    return rows.assign(**{column: rows[column].astype(object).mask(rows.index < 300, value)})


def cases():
    rows = cohort(seed=1)
    yield rows, {"by": ["seen:year", "blood_pressure"], "against_column": "years"}
    yield rows, {"by": "day"}
    yield rows, {"horizon": 5}
    yield rows, {"horizon": 5, "time_column": "years"}
    yield rows.assign(outcome=1 - rows.outcome), {}
    yield rows.assign(outcome=1), {}
    yield rows.assign(blood_pressure=rows.blood_pressure + 40, low_pressure=170), {}
    yield cohort(seed=2, shift=lambda rows: -1), {}
    yield cohort(seed=3, shift=lambda rows: 1.5), {}
    yield cohort(seed=4, shift=lambda rows: 2 * (rows.smokes_now == "yes") - 1), {}
    yield cohort(seed=5, shift=lambda rows: -2 * (rows.seen > "2025")), {"by": "seen:year"}
    for value in ("", "high", 16, 255, 999):
        yield with_cells(rows, "blood_pressure", value), {}
    yield with_cells(rows, "smokes_now", "a pipe"), {}
    yield rows.drop(columns="outcome"), {}
    yield rows.rename(columns={"blood_pressure": "Tension"}), {}
    yield rows.rename(columns={"blood_pressure": "Blood pressure (psi)"}), {}
    yield rows.assign(**{"Blood pressure (kPa)": 16}), {}
    yield rows[["years", "seen", "outcome"]], {}
    yield cohort(3001), {}


def messages_in(content):
    if isinstance(content, list):
        for item in content:
            yield from messages_in(item)
    if isinstance(content, dict):
        for key, value in content.items():
            is_shown = key in ("msg", "message", "error", "verdict", "advice", "reason")
            yield from [value] if is_shown else messages_in(value)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    rows = cohort(seed=8)
    balanced = rows.groupby("outcome").head(300)
    model = recalibrate(train(TASK, cohort(seed=9)), balanced)
    save(model, folder / "heart_study.joblib")
    with in_process(model_dir=folder, max_file_rows=3000) as client:
        client.headers["X-Requested-With"] = "medpredict-page"
        yield client


def test_the_page_is_told_nothing_that_is_meant_for_programs(service, page, server):
    card = service.get("/models/heart_study").json()
    messages, reports = [card["purpose"], card["missing_values"], *card["notes"]], []
    for rows, query in cases():
        content = rows.rename(columns=TASK.titles).to_csv(index=False)  # A header may be quoted.
        for path, params in (("/predict/heart_study/file", {}), ("/evaluate/heart_study", query)):
            accept = {"Accept": "application/json"}
            reply = service.post(path, params=params, content=content, headers=accept)
            messages += messages_in(reply.json())
        if reply.is_success:
            reply = service.post(
                path, params=query, content=content, headers={"Accept": "text/html"}
            )
            reports.append(html.unescape(re.sub(r"(?s)<head>.*</head>|<[^>]*>", "\n", reply.text)))
    messages += messages_in(service.get("/models/heart_study/drift").json())

    page.goto(f"{server.url}/health")
    shown = page.evaluate(TITLED, [card, sorted(set(messages))])
    lines = {*shown, *"\n".join(reports).splitlines()}
    assert len(reports) > 10
    faults = sorted(filter(NOT_FOR_READERS.search, lines))
    assert not faults, "\n".join(faults)
    assert all(text.endswith((".", "?", ":")) for text in shown if text)

    texts = ["Row 2: risk is required. risk is high.", "It understates the risk here."]
    expected = ["Row 2: Frailty is required. Frailty is high.", texts[1]]
    assert page.evaluate(TITLED, [card, texts]) == expected
