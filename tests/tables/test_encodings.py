"""The encoding of a text file is detected, or else stated."""

# ruff: noqa: RUF001

import pytest

from medpredict import InputError
from tests.helpers import HEADER, LINE, ROW, command, from_csv, read, read_all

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


def test_text_that_cannot_be_decoded_is_refused_until_its_encoding_is_named():
    data = (f"id,{HEADER}\n" + f"a,{LINE}\n" * 50_000 + f"Zoë,{LINE}").encode("cp1252")
    with pytest.raises(InputError, match=r"not UTF-8.*encoding='NAME'"):
        read(data)
    assert read_all(data, encoding="cp1252")[2][-1][1][0] == "Zoë"
    for name in ("klingon", "base64", "unicode_escape"):
        with pytest.raises(InputError, match="not a known encoding"):
            read(data, encoding=name)


@pytest.mark.parametrize("shift", range(3))
def test_utf_8_is_known_wherever_the_first_look_at_it_ends(shift):
    header = f"name{'_' * shift},{HEADER.replace('insulin', 'Insulin (µU/mL)')}\n"
    assert read(header + f"{'山' * 3000},{LINE}\n" * 130) == ([ROW] * 130, {})
