"""Code pages, names with signs and marks, and values as clinics write them."""

import json

import pytest

from medpredict import InputError, save
from medpredict.task.definition import Task
from medpredict.task.feature import Feature
from tests.evaluation.cohorts import MODEL, TASK
from tests.helpers import (
    HEADER,
    LINE,
    PATIENT,
    as_csv,
    as_workbook,
    command,
    from_csv,
    in_process,
    read,
    read_all,
)

NOTES = {
    "cp1252": ["Presión diastólica alta", "Niño pequeño, revisión", "Müller kommt früh"],
    "cp1250": ["Dvořák přijde zítra", "Žádné potíže", "Šťastný, léčba běží"],
    "cp1251": ["Иванова жалуется на жажду", "Повторный приём", "Анализ крови"],
    "cp1253": ["Η ασθενής έχει δίψα", "Επόμενη επίσκεψη", "Εξέταση αίματος"],
    "cp1254": ["Hasta şeker ölçümü yaptı", "Yağ oranı yüksek", "Öğleden sonra"],
    "cp1255": ["המטופלת מתלוננת על צמא", "ביקור חוזר", "בדיקת דם"],
    "cp1256": ["المريضة تشكو من العطش", "زيارة المتابعة", "تحليل الدم"],
    "cp1257": ["Pacientė skundžiasi troškuliu", "Kraujo tyrimų rezultatai", "Būklė gera"],
    "cp874": ["ผู้ป่วยกระหายน้ำ", "นัดตรวจครั้งต่อไป", "ผลตรวจเลือด"],
    "cp932": ["患者は喉の渇きを訴える", "再診①", "血液検査の結果"],
    "gb18030": ["患者主诉口渴", "下次复诊", "血液检查结果"],
    "cp949": ["환자가 갈증을 호소함", "다음 방문", "혈액 검사 결과"],
    "big5": ["患者主訴口渴", "下次複診", "血液檢查結果"],
    "utf-16": ["Dvořák", "患者", "Presión"],
}


@pytest.mark.parametrize("encoding", NOTES)
def test_a_short_file_in_any_code_page_gives_the_same_text(encoding, capsys, tmp_path):
    text = f"{HEADER},note\n" + "".join(f'{LINE},"{note}"\n' for note in NOTES[encoding])
    (file := tmp_path / "rows.csv").write_bytes(text.encode(encoding))
    _, _, summary = command(capsys, "score", "diabetes", file, "-o", tmp_path / "out.csv")
    scored = from_csv((tmp_path / "out.csv").read_text())
    assert [row["note"] for row in scored] == NOTES[encoding]
    assert "Read as" in summary


def task_of(**features):
    made = (Feature(name=name, range=(0, 100), **keys) for name, keys in features.items())
    return Task(name="lab", labels=("no", "yes"), features=tuple(made))


@pytest.mark.parametrize(
    ("name", "keys", "other"),
    [
        ("neutrophils", {"unit": "10^9/L"}, "Neutrophils (%)"),
        ("neut", {"unit": "%"}, "NEUT#"),
        ("cd4", {"spellings": ("CD4+",)}, "CD4-"),
        ("cd4", {"spellings": ("CD4+ cells",)}, "CD4\u2212 cells"),
        ("मूल", {}, "मल"),
    ],
)
def test_a_sign_or_a_mark_is_part_of_a_name(name, keys, other):
    task = task_of(age={}, **{name: keys})
    assert read(f"age,{keys.get('spellings', [name])[0]}\n50,7\n", task)[0] == [[50, 7]]
    with pytest.raises(InputError, match="No column is named"):
        read(f"age,{other}\n50,7\n", task)


def test_names_that_differ_only_so_can_be_features_of_one_task():
    percent = {"unit": "mmol/mol", "other_units": {"%": 10}}
    task = task_of(**{"ข้าว": {}, "ขาว": {}, "hba1c": percent})
    assert read("ขาว,ข้าว,HbA1c (%)\n1,2,3\n", task)[0] == [[2, 1, 30]]
    assert read("# ขาว,ข้าว,Hb-A1c\n1,2,3\n", task)[0] == [[2, 1, 3]]


def test_missing_codes_are_found_before_the_unit_is_converted(tmp_path):
    keys = {"missing_codes": (99, -1, "refused"), "unit": "mmol/L", "other_units": {"mg/dL": 0.111}}
    task = TASK.with_feature("lactate", **keys).with_feature(
        "sex", missing_codes=(9,), optional=True
    )
    rows = "marker,sex,lactate{}\n0,9,99\n0,male,-1\n0,9.0,Refused\n0,male,9\n"
    assert read(rows.format(""), task)[0] == [
        [0, None, None],
        [0, 1, None],
        [0, None, None],
        [0, 1, 9],
    ]
    assert [row[2] for row in read(rows.format(" (mg/dL)"), task)[0]] == [None, None, None, 0.999]
    save(model := type(MODEL)(task, MODEL.estimator, 0.3), tmp_path / "sepsis.joblib")
    with in_process(model_dir=tmp_path) as client:
        for name in ("lactate", "lactate (mg/dL)"):
            patient = {"marker": 0, "sex": 9, name: 99}
            answer = client.post("/predict/sepsis", json=patient).json()
            assert answer["missing"] == model.predict(patient).missing[0] == ["sex", "lactate"]
    required = task.with_feature("lactate", optional=False)
    assert "99, -1 and refused counts as not measured" in read(rows.format(""), required)[1][2]


def test_a_limit_is_read_as_its_number_with_a_warning(client, server, capsys, tmp_path):
    cells = ["<2,5", "2,5", "> 330", "<=2,5", "<low"]
    text = HEADER.replace(",", ";") + "".join(f"\n4;155;76;32;{x};34,2;0,6;45" for x in cells)
    assert [row[4] for row in read(text)[0]] == [2.5, 2.5, 330, 2.5]
    (file := tmp_path / "rows.csv").write_text(text)
    command(capsys, "score", "diabetes", file, "--url", server.url, "-o", tmp_path / "out.csv")
    for scored in (
        client.post("/predict/diabetes/file", content=text).text,
        (tmp_path / "out.csv").read_text(),
    ):
        rows = from_csv(scored, delimiter=";")
        assert ["at_limit:insulin" in row["warnings"] for row in rows] == [1, 0, 1, 1, 0]
        assert rows[0]["probability"] == rows[1]["probability"]
        assert [row["insulin"] for row in rows] == cells
    command(capsys, "score", "diabetes", file, "-o", tmp_path / "out.xlsx")
    assert read_all((tmp_path / "out.xlsx").read_bytes())[2][0][1][4] == "<2,5"


def test_a_row_of_data_above_the_header_is_listed():
    rows = [
        ["Ward 3"],
        [None, "male", None, "P1"],
        ["marker", "sex", "lactate", "id"],
        [0, "male", 2, "P2"],
    ]
    assert read_all(as_workbook(Rows=rows), TASK)[3] == [
        {"row": 2, "reason": "It is above the header."}
    ]


@pytest.mark.parametrize(("header", "level"), [("glucose", 200), ("glucose (mmol/L)", 11.2)])
def test_a_value_under_a_limit_is_no_diagnosis(client, header, level):
    cells = [f"<{level}", f"≤{2 * level}", f">{level}", level, f"<{level / 2}"]
    text = as_csv([["pregnancies", header, "age"], *([1, cell, 25] for cell in cells)])
    rows = from_csv(client.post("/predict/diabetes/file", content=text).content.decode("utf-8-sig"))
    assert ["under a limit" in row["error"] for row in rows] == [1, 1, 0, 0, 0]
    assert [row["probability"] == "1.0" for row in rows] == [0, 0, 1, 1, 0]


@pytest.mark.parametrize(
    ("note", "words"),
    [("[" * 300 + "]" * 300, "over 200 deep"), (f"[{'[],' * 1000}[]]", "1,000 lists")],
)
def test_json_lines_that_nest_too_much_are_refused_with_the_limit(client, note, words):
    line = json.dumps(PATIENT | {"note": "NOTE"}).replace('"NOTE"', note)
    reply = client.post("/predict/diabetes/file", content=line)
    assert (reply.status_code, words in reply.text) == (413, True)
