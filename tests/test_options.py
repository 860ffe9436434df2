"""Walk the declared options through the command, HTTP and Python."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import medpredict
from medpredict import InputError, VerdictError, evaluate, evaluate_risks, load
from medpredict.api.responses import as_query
from medpredict.bundled.simulate import simulate
from medpredict.errors import as_flag, as_flags, as_pairs
from medpredict.options import EvaluateOptions, RecalibrateOptions, TrainOptions, declared
from tests.helpers import DIABETES, ROOT, as_workbook, command, in_process, without_spelling

MODEL = load("diabetes")
RISKS = {"risk_column": "risk"}
FOLLOWED = {"time_column": "years", "horizon": 4}
SERVED = {"audit": ["audit.log"], "audit_version": "one"}
FOREST = {"options": {"trees": 3}}

# For each option: a value, the options that go with it, and the file if it is not the usual one.
READING = {
    "encoding": ("cp1251", {"label_column": "исход"}, "cp1251.csv"),
    "sheet": ("second", {}, "two.xlsx"),
    "columns": ({"insulin": ""}, {}),
    "positive_label": (["1", "ill"], {"label_column": "coded", "negative_label": "0"}),
    "negative_label": (["0", "ill"], {"label_column": "coded", "positive_label": "1"}),
    "label_column": ("later", {}),
    "group_column": ("family", {}),
    "prevalence": (0.1, {}),
    "threshold": (0.5, {}),
}
FOLLOW_UP = {
    "time_column": ("years", {"horizon": 4}),
    "horizon": (3, FOLLOWED),
    "competing_label": ("ill", {**FOLLOWED, "label_column": "coded", "positive_label": "1"}),
}
FITTING = {
    "sensitivity": (0.6, {}),
    "skip_bad_rows": (True, {}, "bad.csv"),
    "force": (True, {}, "reversed.csv"),
}
EVALUATING = {
    "risk_column": ("other", RISKS),
    "risk_scale": ("points", RISKS),
    "by": (["site", "age"], {}),
    "against": ("diabetes", {}),
    "against_column": ("other", {}),
    "against_scale": ("points", {"against_column": "other"}),
    "against_threshold": (0.6, {"against_column": "other"}),
    "audit": (["audit.log"], {"audit_version": "one"}),
    "against_shadow": (True, SERVED),
    "audit_pick": ("last", SERVED),
    "audit_version": ("two", SERVED),
    "strict": (True, {"prevalence": 0.02}),
}
CASES = {
    "evaluate": READING | FOLLOW_UP | EVALUATING,
    "recalibrate": READING
    | FOLLOW_UP
    | FITTING
    | {"method": ("slope", {}), "if_version": ("0", {})},
    "train": READING | FITTING | {"seed": (1, {})},
}
DECLARATIONS = {
    "evaluate": EvaluateOptions,
    "recalibrate": RecalibrateOptions,
    "train": TrainOptions,
}
WALK = [(job, name) for job in CASES for name in declared(DECLARATIONS[job], "command")]


@pytest.fixture(scope="module")
def frame():
    X, y = simulate(601, seed=3)
    rng = np.random.default_rng(0)
    risk = MODEL.predict(X).probability
    frame = pd.DataFrame(X, columns=DIABETES.names).assign(
        id=[f"P{number}" for number in range(len(y))],
        outcome=y,
        later=np.where(rng.random(len(y)) < 0.05, 1 - y, y),
        coded=np.where(rng.random(len(y)) < 0.04, "ill", y.astype(str)),
        family=np.arange(len(y)) // 2,
        site=rng.choice(["north", "south"], len(y)),
        years=np.where(y, rng.uniform(0, 5, len(y)), rng.uniform(2, 12, len(y))),
        risk=risk.round(4),
        other=(risk * rng.uniform(0.5, 1, len(y))).round(4),
    )
    return frame[frame.glucose < 200].reset_index(drop=True)


@pytest.fixture(scope="module")
def folder(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("options")
    frame.to_csv(folder / "rows.csv", index=False)
    cyrillic = frame.rename(columns={"outcome": "исход"})
    cyrillic.to_csv(folder / "cp1251.csv", index=False, encoding="cp1251")
    frame.assign(bmi=frame.bmi.mask(frame.index < 60, -1)).to_csv(folder / "bad.csv", index=False)
    frame.assign(outcome=1 - frame.outcome).to_csv(folder / "reversed.csv", index=False)
    rows = [list(frame), *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()]
    (folder / "two.xlsx").write_bytes(as_workbook(first=rows[:300], second=rows))
    with (folder / "audit.log").open("w") as log:
        for day, version, column in ((1, "one", "risk"), (2, "one", "other"), (1, "two", "other")):
            for id, risk in zip(frame.id, frame[column], strict=True):
                line = {"time": f"2026-01-0{day}T00:00:00.000Z", "request_id": id, "id": id}
                line |= {"model": "diabetes", "model_version": version}
                line["shadow"] = {"model_version": "s", "probability": risk / 2, "threshold": 0.3}
                print(json.dumps(line | {"probability": risk, "threshold": 0.3}), file=log)
    return folder


@pytest.fixture(autouse=True)
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def comparable(evaluation):
    """Without any command, whose paths are the caller's."""
    text = without_spelling(evaluation | {"next_command": None})
    return re.sub(r'the command is: [^"]*', "", text)


def from_python(job, file, options):
    """The status that the command would have, and the result or the message."""
    try:
        if job == "evaluate":
            return 0, comparable(
                evaluate(None if "risk_column" in options else MODEL, file, **options)
            )
        if job == "train":
            return 0, medpredict.train("diabetes", file, **FOREST, **options).version
        return 0, medpredict.recalibrate(MODEL, file, **options).version
    except VerdictError as error:
        return 1, comparable(error.evaluation)
    except InputError as error:
        return 2, error


def from_command(capsys, job, file, options, out):
    words = {
        "evaluate": [*([] if "risk_column" in options else ["diabetes"]), file, "--json"],
        "recalibrate": ["diabetes", file, "--out", out],
        "train": ["diabetes", "--data", file, "--trees", 3, "--out", out],
    }
    status, printed, error = command(capsys, job, *words[job], *shlex.split(as_flags(options)))
    if status == 2:
        return status, error
    return status, comparable(json.loads(printed)) if job == "evaluate" else load(
        "diabetes", out
    ).version


def from_http(client, file, options):
    path = "/evaluate" if "risk_column" in options else "/evaluate/diabetes"
    query = as_query({**options, "filename": file})
    reply = client.post(path + query, content=Path(file).read_bytes())
    if reply.status_code == 422:
        return 2, "\n".join(problem["msg"] for problem in reply.json()["detail"])
    return {200: 0, 409: 1}[reply.status_code], comparable(reply.json())


def same_everywhere(job, file, options, capsys, client, out):
    status, result = from_python(job, file, options)
    is_refused = status == 2
    printed = f"medpredict: {result.message(as_flags)}\n" if is_refused else result
    assert from_command(capsys, job, file, options, out) == (status, printed)
    if job == "evaluate" and options.keys() <= declared(EvaluateOptions, "http").keys():
        assert from_http(client, file, options) == (
            status,
            result.message(as_query) if is_refused else result,
        )
    return status, result


@pytest.mark.parametrize(("job", "name"), WALK)
def test_an_option_has_one_effect_through_every_interface(job, name, capsys, client, tmp_path):
    value, others, *file = CASES[job][name]
    file = file[0] if file else "rows.csv"
    if name == "encoding":  # The guess would be right, so the contrast is with another encoding.
        others = others | {"encoding": "cp1252"}
    given = same_everywhere(job, file, others | {name: value}, capsys, client, tmp_path)
    assert (given[0] == 2) == (name == "if_version"), given
    without = from_python(job, file, others)
    assert given != without
    assert given[0] != 2 or without[0] != 2


IDLE = [(job, name) for job, name in WALK if declared(DECLARATIONS[job])[name].needs]
CONFLICTS = [
    (job, name, other)
    for job, name in WALK
    for other in declared(DECLARATIONS[job])[name].excludes
    if other in CASES[job]
]


@pytest.mark.parametrize(("job", "name"), IDLE)
def test_an_option_is_refused_without_the_one_that_it_needs(job, name, capsys, tmp_path):
    options, needed = {name: CASES[job][name][0]}, declared(DECLARATIONS[job])[name].needs
    status, error = from_command(capsys, job, "rows.csv", options, tmp_path)
    assert (status, f"needs {as_flag(needed)}:" in error) == (2, True)
    assert f"{name}= needs {needed}=:" in str(from_python(job, "rows.csv", options)[1])


@pytest.mark.parametrize(("job", "name", "other"), CONFLICTS)
def test_two_options_that_exclude_each_other_are_both_named(job, name, other, capsys, tmp_path):
    options = {each: CASES[job][each][0] for each in (name, other)}
    options |= {"horizon": 4} if other == "time_column" else {}
    options |= SERVED if name == "against_shadow" else {}
    status, error = from_command(capsys, job, "rows.csv", options, tmp_path)
    first, second = re.search(r"(--\S+) cannot go with (--\S+):", error).groups()
    assert (status, first, second) == (2, as_flags({name: ...}), as_flags({other: ...}))
    assert first in command_help(capsys, job).split()


def command_help(capsys, job):
    with pytest.raises(SystemExit):
        command(capsys, job, "--help")
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("file", "options", "words"),
    [
        ("rows.csv", {"time_column": "", "horizon": 5}, "is empty"),
        ("rows.csv", {"label_column": ""}, "is empty"),
        ("rows.csv", {"horizon": 5}, "needs"),
        ("rows.csv", {"by": ["outcome"]}, "part of the outcome"),
        ("rows.csv", {**FOLLOWED, "by": ["years"]}, "part of the outcome"),
        ("rows.csv", {"group_column": "outcome"}, "part of the outcome"),
        ("rows.csv", {"against_column": "outcome"}, "part of the outcome"),
        ("rows.csv", {**RISKS, "time_column": "risk", "horizon": 0.5}, "part of the outcome"),
        ("rows.csv", {"prevalence": 8}, "between 0 and 1"),
        ("rows.csv", {"sheet": "second"}, "no sheet to choose"),
        ("two.xlsx", {"sheet": "second", "encoding": "cp1251"}, "no encoding to choose"),
        ("rows.csv", {**SERVED, "group_column": ""}, "joined by the patients' ids"),
        ("rows.csv", {**RISKS, "columns": {"age": "age"}}, "cannot go with"),
    ],
)
def test_what_cannot_take_effect_is_refused(file, options, words, capsys, client, tmp_path):
    status, error = same_everywhere("evaluate", file, options, capsys, client, tmp_path)
    assert (status, words in str(error)) == (2, True)


@pytest.mark.parametrize(
    "options",
    [
        {"audit_pick": "middle"},
        {"strict": "no"},
        {"threshold": "0.2"},
        {"threshold": True},
        {"against_threshold": float("nan"), "against_column": "other"},
        {"by": [3]},
        {"columns": "age"},
        {"sheet": "second"},
        {"encoding": "utf-8"},
        {"labels": [0, 1], "label_column": "outcome"},
    ],
    ids=str,
)
def test_pythons_keywords_are_checked(frame, options):
    with pytest.raises(InputError, match=f"{next(iter(options))}="):
        evaluate(MODEL, frame, **options)


def test_options_of_rows_or_of_a_solver_need_those(capsys, tmp_path):
    with pytest.raises(InputError, match="need rows"):
        medpredict.build(ROOT / "docs/examples/framingham.toml", sheet="first")
    status, _, error = command(capsys, "train", "breast-cancer", "--step", 1, "--out", tmp_path)
    assert (status, "unless solver is batch" in error) == (2, True)


def test_a_workbook_ignores_the_charset_that_a_client_adds(client):
    headers = {"Content-Type": "application/octet-stream; charset=ISO-8859-1"}
    content = Path("two.xlsx").read_bytes()
    assert client.post(
        "/evaluate/diabetes?sheet=first", content=content, headers=headers
    ).is_success


@pytest.mark.parametrize("name", ["rows.csv", "../diabetes", str(MODEL.file), "."])
def test_a_request_cannot_name_a_file_to_compare_with(client, name):
    status, message = from_http(client, "rows.csv", {"against": name})
    assert (status, "There is no model" in message) == (2, True)


def test_a_served_model_is_compared_with_the_bundled_one_of_its_name(other_model):
    with in_process(model_dir=other_model.parent) as client:
        result = json.loads(from_http(client, "rows.csv", {"against": "diabetes"})[1])
    assert result["against"]["model_version"] == MODEL.version != result["model_version"]


def test_each_interface_spells_advice_its_own_way(frame, client, capsys):
    rare = frame[(frame.outcome == 0) | (frame.index % 5 == 0)]
    rare.to_csv("rare.csv", index=False)
    content, page = Path("rare.csv").read_bytes(), {"X-Requested-With": "medpredict-page"}
    printed = command(capsys, "evaluate", "diabetes", "rare.csv", "--json")[1]
    results = {
        "--prevalence": json.loads(printed),
        "prevalence=": evaluate(MODEL, "rare.csv"),
        "?prevalence=": client.post("/evaluate/diabetes", content=content).json(),
        "“Prevalence in %”": client.post(
            "/evaluate/diabetes", content=content, headers=page
        ).json(),
    }
    for spelling, result in results.items():
        assert f"give the population's prevalence with {spelling}" in result["advice"]
        assert type(result["advice"]) is str
        next_command = result["next_command"] or ""
        is_page = spelling.startswith("“")
        assert next_command.startswith("medpredict recalibrate diabetes ") != is_page


def test_a_rows_error_is_spelt_wherever_it_is_repeated(frame, client, capsys):
    pending = frame.assign(outcome=frame.outcome.astype(str).mask(frame.index < 50, "pending"))
    pending.to_csv("pending.csv", index=False)
    printed = command(capsys, "evaluate", "diabetes", "pending.csv", "--json")[1]
    assert "label=" not in printed
    assert printed.count("--positive-label or") == 50 + 2  # the rows, their reason and the finding
    reply = client.post("/evaluate/diabetes", content=Path("pending.csv").read_bytes()).text
    assert (reply.count("?positive_label= or"), "--" in reply) == (50 + 2, False)
    for job in (["recalibrate", "diabetes"], ["train", "diabetes", "--data"]):
        error = command(capsys, *job, "pending.csv", "--out", "unused")[2]
        assert ("--positive-label or" in error, "label=" in error) == (True, False)


def test_advice_on_arrays_names_their_keywords(frame):
    with pytest.raises(InputError, match="horizon= needs times="):
        evaluate_risks(frame.risk, frame.outcome, horizon=5)


def test_no_message_outside_the_command_holds_a_flag():
    flags = {as_flags({name: ...}) for each in DECLARATIONS.values() for name in declared(each)}
    for path in (ROOT / "app/medpredict").rglob("*.py"):
        if path.parent.name != "cli":
            assert not flags & set(re.findall(r"--[-a-z]+", path.read_text())), path


def test_openapi_lists_the_options_of_a_request(client):
    paths = client.get("/openapi.json").json()["paths"]
    routes = [paths[path]["post"]["parameters"] for path in ("/evaluate", "/evaluate/diabetes")]
    listed = {parameter["name"] for parameters in routes for parameter in parameters}
    options = dict.fromkeys(declared(EvaluateOptions, "http"))
    assert listed == {name for name, _ in as_pairs(options)} | {"filename", "version"}


def test_a_flag_that_is_given_twice_is_refused(capsys):
    words = "evaluate", "diabetes", "rows.csv", "--threshold", 0.1, "--threshold", 0.5
    status, _, error = command(capsys, *words)
    assert (status, "--threshold is given twice" in error) == (2, True)


def test_a_row_of_units_can_say_that_the_risks_are_percentages(frame):
    lines = frame.assign(risk=100 * frame.risk)[["risk", "outcome"]].to_csv(index=False).split("\n")
    result = evaluate(data="\n".join([lines[0], "%,", *lines[1:]]).encode(), **RISKS)
    assert result["mean_probability"] == pytest.approx(frame.risk.mean(), abs=1e-6)
    assert result["skipped"] == []


def test_outcomes_without_a_header_or_a_number_keep_their_first_row(frame):
    rows = frame[["id"]].assign(outcome=np.where(frame.outcome, "yes", "no"))
    columns = {"group_column": "column_1", "label_column": "column_2"}
    result = evaluate(MODEL, rows.to_csv(index=False, header=False).encode(), **columns, **SERVED)
    assert result["audit"]["matched_patients"] == len(frame)
