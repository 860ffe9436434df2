"""Judging what a real server answered, from its audit log and a file of outcomes."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from medpredict import InputError, evaluate, save
from scripts.launch import medpredict
from tests.evaluation.cohorts import MODEL, cohort, findings
from tests.helpers import command, in_process

N = 12_000


@pytest.fixture(scope="module")
def year(tmp_path_factory):
    """The lines of two workers. Only their times are changed, to spread them over a year."""
    folder = tmp_path_factory.mktemp("year")
    save(MODEL, folder / "sepsis.joblib")
    rows = cohort(N).drop(columns=["outcome", "lactate"]).assign(id=[f"{at:06}" for at in range(N)])
    records = rows.to_dict("records")
    with medpredict("--workers", "2", model_dir=folder, audit_log=folder / "audit.log") as server:
        for start in range(0, N, 500):
            body, headers = records[start : start + 500], {"connection": "close"}
            server.client.post(
                "/predict/sepsis/batch", json=body, headers=headers
            ).raise_for_status()
        server.client.post("/predict/sepsis", json={"marker": 0, "sex": "male"})
        server.client.post("/predict/sepsis", json={"marker": 0})
    lines = [json.loads(line) for line in (folder / "audit.log").read_text().splitlines()]
    times = pd.date_range("2026-01-01", "2026-12-31 23:00", periods=N, tz="UTC")
    for line in (line for line in lines if line.get("id")):
        line["time"] = times[int(line["id"])].isoformat(timespec="milliseconds")
    return folder, rows.assign(risk=expit(rows.marker), quarter=times.quarter), lines


def write(path, lines):
    text = "".join(json.dumps(line) + "\n" for line in lines).encode()
    path.write_bytes(gzip.compress(text, 1) if path.suffix == ".gz" else text)
    return path


def outcomes(rows, decay=0):
    truth = expit(logit(rows.risk) + decay * (rows.quarter >= 3))
    is_ill = np.random.default_rng(1).random(len(rows)) < truth
    return pd.DataFrame({"Patient ID": rows.id, "outcome": np.where(is_ill, "ill", "well")})


@pytest.mark.parametrize("decay", [0, 0.7])
def test_a_decay_is_found_in_its_quarter_and_a_steady_year_fits(year, tmp_path, capsys, decay):
    folder, rows, lines = year
    logs = (
        write(tmp_path / "audit.log", lines[5000:]),
        write(tmp_path / "audit.log.1.gz", lines[:5000]),
    )
    known = outcomes(rows, decay)
    known[100:].to_csv(tmp_path / "outcomes.csv", index=False)
    arguments = "sepsis", tmp_path / "outcomes.csv", "--model-dir", folder, "--audit", *logs
    options = "--by", "time:quarter", "--json", "--report", tmp_path / "report.html"
    result = json.loads(command(capsys, "evaluate", *arguments, *options)[1])

    auc = roc_auc_score(known.outcome[100:] == "ill", rows.risk[100:])
    assert result["figures"]["auc"]["value"] == pytest.approx(auc, abs=1e-6)
    join = result["audit"]
    assert (join["patients_without_outcome"], join["predictions_without_id"]) == (100, 1)
    message = findings(result).get("subgroup_miscalibrated", "")
    assert [f"2026-Q{q}" in message for q in "1234"] == [False, False, bool(decay), bool(decay)]
    assert result["conclusion"] == ("does_not_fit" if decay else "fits")
    assert "AUC over time" in (tmp_path / "report.html").read_text()


def test_it_takes_the_first_prediction_and_keeps_versions_apart(year, tmp_path):
    _, rows, lines = year
    lines, known = lines[:2000], outcomes(rows)[:2500]
    later = [each | {"time": "2027-02-01T00:00:00.000+00:00", "probability": 0.5} for each in lines]
    other = [each | {"model_version": "other", "probability": 0.25} for each in lines[:900]]
    log = write(tmp_path / "audit.log", later + other + lines)
    log.write_bytes(log.read_bytes() + b'{"time": "2026')

    def mean(**options):
        result = evaluate(MODEL, known, audit=log, **options)
        return result["mean_probability"], result["rows"], result["patients"]

    first = rows.risk[:2000].mean()
    assert mean() == pytest.approx((first, 2000, 2000), abs=1e-6)
    assert mean(audit_pick="last") == (0.5, 2000, 2000)
    assert mean(audit_pick="all") == pytest.approx(((first + 0.5) / 2, 4000, 2000), abs=1e-6)
    assert mean(audit_version="other") == (0.25, 900, 900)
    join = evaluate(MODEL, known, audit=log)["audit"]
    assert (join["outcomes_without_prediction"], join["unreadable_lines"]) == (500, 1)


def test_outcomes_of_mostly_the_sick_cannot_judge_the_model(year, tmp_path):
    _, rows, lines = year
    known = outcomes(rows)
    known = known[(known.outcome == "ill") | (known.index % 4 == 0)]
    result = evaluate(MODEL, known, audit=write(tmp_path / "audit.log", lines))
    assert (result["conclusion"], "unlike the rest" in findings(result)["rows_excluded"]) == (
        "not_valid",
        True,
    )


def test_ids_that_cannot_be_joined_get_a_message(year, tmp_path):
    _, rows, lines = year
    known, log = outcomes(rows)[:900], write(tmp_path / "audit.log", lines[:900])
    with pytest.raises(InputError, match="leading zeros"):
        evaluate(MODEL, known.assign(**{"Patient ID": range(900)}), audit=log)
    renamed = known.rename(columns={"Patient ID": "Fall"})
    with pytest.raises(InputError, match="group_column"):
        evaluate(MODEL, renamed, audit=log)
    twice = pd.concat([renamed, renamed[:5], renamed[5:6].replace({"ill": "well", "well": "ill"})])
    result = evaluate(MODEL, twice, audit=log, group_column="Fall")
    assert (result["rows"], len(result["skipped"]), result["patient_column"]) == (899, 2, "Fall")


def test_a_reply_that_the_caller_dropped_is_not_judged_but_its_retry_is(year, tmp_path):
    _, rows, lines = year
    dropped = {"request_id": lines[0]["request_id"], "model": "sepsis", "status": 499}
    dropped["time"] = lines[499]["time"]
    retried = [each | {"time": lines[999]["time"]} for each in lines[:120]]
    log = write(tmp_path / "audit.log", [dropped, *lines[:1000], *retried])
    result = evaluate(MODEL, outcomes(rows), audit=log)
    assert (result["rows"], result["audit"]["predictions_not_received"]) == (620, 500)
    assert "500 that are of replies that the caller dropped" in result["audit"]["note"]


def test_the_id_of_a_tensor_of_several_rows_is_no_patients(tmp_path):
    save(MODEL, tmp_path / "sepsis.joblib")
    with in_process(model_dir=tmp_path, audit_log=tmp_path / "audit.log") as client:
        for id in range(30):
            rows = 1 if id < 20 else 2
            inputs = [
                {"name": "marker", "shape": [rows], "datatype": "FP64", "data": [id / 10] * rows},
                {"name": "sex", "shape": [rows], "datatype": "BYTES", "data": ["male"] * rows},
            ]
            body = {"id": str(id), "inputs": inputs}
            client.post("/v2/models/sepsis/infer", json=body).raise_for_status()
    known = pd.DataFrame({"id": range(30), "outcome": ["ill", "well"] * 15})
    join = evaluate(MODEL, known, audit=tmp_path / "audit.log")["audit"]
    assert (join["matched_patients"], join["predictions_without_id"]) == (20, 20)


def test_a_log_that_cannot_be_read_is_refused_and_no_report_replaces_one(year, tmp_path, capsys):
    folder, rows, lines = year
    log = write(tmp_path / "audit.log", lines[:3000])
    packed = write(tmp_path / "old.gz", lines[3000:]).rename(tmp_path / "audit.log.1")
    with pytest.raises(InputError, match=r"audit\.log\.1 is not an audit log"):
        evaluate(MODEL, outcomes(rows), audit=[log, packed])
    outcomes(rows).to_csv(tmp_path / "outcomes.csv", index=False)
    arguments = "sepsis", tmp_path / "outcomes.csv", "--model-dir", folder, "--audit", log
    assert "would replace" in command(capsys, "evaluate", *arguments, "--report", log)[2]


def test_outcomes_that_arrive_first_for_the_sick_cannot_judge_the_model(year, tmp_path):
    _, rows, lines = year
    known, log = outcomes(rows), write(tmp_path / "audit.log", lines)
    is_late = (known.index >= N - 600) & (known.outcome == "well") & (known.index % 5 > 0)
    result = evaluate(MODEL, known[~is_late], audit=log, by="time:month")
    assert "unlike the rest" in findings(result)["rows_excluded"]

    # Following the advice works, even if the recent patients are of another kind.
    sicker = [each | {"probability": 0.9} if each["time"] > "2026-12" else each for each in lines]
    is_recent = known["Patient ID"].isin([x.get("id") for x in lines if x["time"] > "2026-12"])
    result = evaluate(MODEL, known[~is_recent], audit=write(log, sicker), by="time:month")
    assert result["conclusion"] == "fits"
    assert "cannot show whether the model was trained" in result["method"]


def test_a_patient_stays_in_the_period_of_the_first_prediction(year, tmp_path):
    _, rows, lines = year
    known = outcomes(rows)
    well = set(known["Patient ID"][known.outcome == "well"])
    again = [x | {"time": "2028-01-01T00:00:00.000+00:00"} for x in lines if x.get("id") in well]
    log = write(tmp_path / "audit.log", lines + again)
    result = evaluate(MODEL, known, audit=log, audit_pick="last", by="time:year")
    assert [(each["group"], each["rows"]) for each in result["subgroups"]] == [("2026", N)]


def test_one_outcome_for_each_admission_is_refused(year, tmp_path):
    _, rows, lines = year
    known = outcomes(rows)
    earlier = known[known.outcome == "ill"][:200].assign(outcome="well")
    with pytest.raises(InputError, match="200 patients have several rows"):
        evaluate(MODEL, pd.concat([earlier, known]), audit=write(tmp_path / "audit.log", lines))


def test_the_log_of_a_file_has_the_patients_id_and_not_the_rows(tmp_path):
    save(MODEL, tmp_path / "sepsis.joblib")
    file = "id,marker,sex,patient_id\n1,0.5,male,77\n2,0.1,female,1\n"
    with in_process(model_dir=tmp_path, audit_log=tmp_path / "audit.log") as client:
        client.post("/predict/sepsis/file", content=file).raise_for_status()
    lines = (tmp_path / "audit.log").read_text().splitlines()
    assert [json.loads(line)["id"] for line in lines] == ["77", "1"]


def test_a_cell_that_is_spelt_like_a_header_is_data(year, tmp_path):
    _, rows, lines = year
    log = write(tmp_path / "audit.log", [line | {"id": f"P{line.get('id')}"} for line in lines])
    known = outcomes(rows).assign(**{"Patient ID": "P" + rows.id, "reported_by": "patient"})
    known.to_csv(file := tmp_path / "outcomes.csv", index=False)
    assert evaluate(MODEL, file, audit=log)["audit"]["matched_patients"] == N

    swapped = known[["outcome", "Patient ID", "reported_by"]]
    file.write_text(known[:100].to_csv(index=False) + swapped[100:].to_csv(index=False))
    with pytest.raises(InputError, match="Row 102 is a second header"):
        evaluate(MODEL, file, audit=log)


def test_patients_whom_another_version_scored_first_are_left_out(year, tmp_path):
    _, rows, lines = year
    known, lines = outcomes(rows), lines[:N]
    well = set(known["Patient ID"][known.outcome == "well"])
    old, new = lines[: N // 2], lines[N // 2 :]
    again = [line | {"time": "2027-01-02T00:00:00.000+00:00"} for line in old if line["id"] in well]
    old = [line | {"model_version": "old"} for line in old]
    result = evaluate(MODEL, known, audit=write(tmp_path / "audit.log", old + new + again))
    assert (result["conclusion"], result["rows"]) == ("fits", N // 2)
    join = result["audit"]
    assert join["patients_of_another_version"] == len(again)
    assert join["versions"] == {"old": N // 2, MODEL.version: N // 2 + len(again)}
    assert "Each one's first prediction was taken" in join["note"]
    assert ("judge another" in join["note"], "still there" in join["note"]) == (True, False)
    assert join["outcomes_without_prediction"] == N // 2 - len(again)
    with pytest.raises(InputError, match="scored all these patients first"):
        evaluate(MODEL, known, audit=write(tmp_path / "audit.log", old + again))


@pytest.mark.parametrize(
    ("size", "lost"), [(500, range(500, 1000)), (0, []), (None, range(1000, 1200))]
)
def test_a_dropped_reply_takes_no_other_with_its_request_id(year, tmp_path, size, lost):
    _, rows, lines = year
    lines = [line | {"request_id": "same"} for line in lines[:1200]]
    dropped = {"request_id": "same", "model": "sepsis", "status": 499, "time": lines[-1]["time"]}
    log = write(tmp_path / "audit.log", [*lines, dropped | {"rows": size}])
    result = evaluate(MODEL, outcomes(rows), audit=log)
    assert result["audit"]["predictions_not_received"] == len(lost)
    assert result["mean_probability"] == pytest.approx(rows.risk[:1200].drop(lost).mean(), abs=1e-6)


def test_ids_of_any_length_join_and_rows_at_a_diagnostic_level_stay_out(tmp_path):
    save(MODEL, tmp_path / "sepsis.joblib")
    rows = cohort(60).drop(columns=["outcome", "lactate"]).to_dict("records")
    rows[0]["marker"], ids = 1600, [2**70 + at for at in range(60)]
    with in_process(model_dir=tmp_path, audit_log=tmp_path / "audit.log") as client:
        body = [row | {"id": id} for row, id in zip(rows, ids, strict=True)]
        client.post("/predict/sepsis/batch", json=body).raise_for_status()
    known = pd.DataFrame({"id": map(str, ids), "outcome": ["ill", "well"] * 30})
    result = evaluate(MODEL, known, audit=tmp_path / "audit.log")
    assert (result["audit"]["matched_patients"], result["rows"]) == (60, 59)
    assert result["diagnostic"]["rows"] == 1


def test_single_replies_with_one_request_id_are_told_apart(year, tmp_path):
    _, rows, lines = year
    singles = [line | {"request_id": "same", "row": 0} for line in lines[:300]]
    dropped = {"request_id": "same", "model": "sepsis", "status": 499, "rows": 1}
    log = write(tmp_path / "audit.log", [*singles, dropped | {"time": lines[99]["time"]}])
    result = evaluate(MODEL, outcomes(rows), audit=log)
    assert result["mean_probability"] == pytest.approx(rows.risk[:300].drop(99).mean(), abs=1e-6)


@pytest.mark.parametrize("side", [1, -1])
def test_the_bias_of_one_quarter_is_found_in_either_direction(year, tmp_path, side):
    _, rows, lines = year
    is_lacking = (rows.quarter == 2) & ((side * rows.risk).rank(pct=True) > 0.93)
    result = evaluate(MODEL, outcomes(rows)[~is_lacking], audit=write(tmp_path / "log", lines))
    share = is_lacking[rows.quarter == 2].mean()
    assert findings(result)["rows_excluded"].startswith(f"{share:.1%} of the patients in 2026-Q2")


def test_a_logs_only_version_is_judged_though_the_model_has_moved_on(year, tmp_path):
    _, rows, lines = year
    log = write(tmp_path / "log", [line | {"model_version": "old"} for line in lines[:500]])
    assert evaluate(MODEL, outcomes(rows), audit=log)["model_version"] == "old"


def test_rows_of_one_patient_must_agree_in_outcome_and_in_follow_up(year, tmp_path):
    _, rows, lines = year
    known, log = outcomes(rows)[:900].assign(days=30), write(tmp_path / "log", lines[:900])
    other = known[2:3].replace({"ill": "well", "well": "ill"})
    twice = pd.concat([known, known[:1], known[1:2].assign(days=40), other])
    assert evaluate(MODEL, twice, audit=log, time_column="days", horizon=30)["rows"] == 898


def test_a_dropped_reply_is_found_by_its_request_id(year, tmp_path):
    _, rows, lines = year
    dropped = {"request_id": lines[0]["request_id"], "model": "sepsis", "status": 499, "rows": 500}
    log = write(tmp_path / "log", [*lines[:1000], dropped | {"time": lines[999]["time"]}])
    result = evaluate(MODEL, outcomes(rows), audit=log)
    assert result["mean_probability"] == pytest.approx(rows.risk[500:1000].mean(), abs=1e-6)


def test_the_threshold_is_the_one_that_was_served_most(year, tmp_path):
    _, rows, lines = year
    rare = [line | {"threshold": 0.2} for line in lines[:100]]
    usual = [line | {"threshold": 0.4} for line in lines[100:500]]
    log = write(tmp_path / "log", rare + usual)
    assert evaluate(MODEL, outcomes(rows), audit=log)["threshold"] == 0.4


def test_torn_lines_are_counted_over_all_logs(year, tmp_path):
    _, rows, lines = year
    old, new = write(tmp_path / "old", lines[:500]), tmp_path / "new"
    torn = '{"time": "2026\n'
    old.write_text(old.read_text() + 3 * torn)
    new.write_text(torn)
    assert evaluate(MODEL, outcomes(rows), audit=[old, new])["audit"]["unreadable_lines"] == 4


@pytest.mark.parametrize("spelling", ["00{}", "{}.0"])
def test_ids_that_were_respelt_in_the_outcomes_are_refused(year, tmp_path, spelling):
    _, rows, lines = year
    log = write(tmp_path / "log", [line | {"id": at} for at, line in enumerate(lines[:900])])
    ids = [spelling.format(at) if at % 5 == 0 else str(at) for at in range(900)]
    known = outcomes(rows)[:900].assign(**{"Patient ID": ids})
    with pytest.raises(InputError, match=r"In 180 predictions, .* leading zeros"):
        evaluate(MODEL, known, audit=log)


def test_a_log_with_none_of_the_patients_says_what_it_has(year, tmp_path):
    _, rows, lines = year
    without_id = [line | {"id": None} for line in lines[:30]]
    log = write(tmp_path / "log", without_id + lines[30:500])
    with pytest.raises(InputError, match="470 predictions have an id and 30 have none"):
        evaluate(MODEL, outcomes(rows)[500:], audit=log)


def test_a_few_ids_that_only_look_alike_are_left_unmatched(year, tmp_path):
    _, rows, lines = year
    known = outcomes(rows)[:900].replace({"Patient ID": {"000007": "7"}})
    result = evaluate(MODEL, known, audit=write(tmp_path / "log", lines[:900]))
    assert result["audit"]["matched_patients"] == 899


def test_a_column_of_the_outcomes_can_form_the_groups(year, tmp_path):
    _, rows, lines = year
    known = outcomes(rows)[:900].assign(ward=["east"] * 300 + ["west"] * 600)
    result = evaluate(MODEL, known[::-1], audit=write(tmp_path / "log", lines[:900]), by="ward")
    means = {each["group"]: each["mean_probability"] for each in result["subgroups"]}
    expected = rows.risk[:900].groupby(known.ward).mean().to_dict()
    assert means == pytest.approx(expected, abs=1e-4)
