import pytest

from tests.helpers import DIABETES, HEADER, LINE, PATIENT, ROW, as_csv, as_workbook, from_csv

FILE = "/predict/diabetes/file"
JSON = {"Accept": "application/json"}


def test_one_patient_gets_one_answer_in_every_form(client):
    expected = client.post("/predict/diabetes", json=PATIENT).json()["probability"]
    for data in (f"{HEADER}\n{LINE}".encode(), as_workbook(Data=[DIABETES.names, ROW])):
        for reply in (
            client.post(FILE, content=data),
            client.post(FILE, files={"file": ("a", data)}),
        ):
            [row] = from_csv(reply.text)
            assert list(row) == [
                *DIABETES.names,
                "prediction",
                "probability",
                "missing",
                "warnings",
                "error",
                "model_version",
                "threshold",
            ]
            assert (float(row["probability"]), row["missing"]) == (expected, "insulin")


@pytest.mark.parametrize("separator", ";,\t ")
def test_the_reply_keeps_the_dialect_and_the_text(client, separator):
    texts = ["007", "=1+1", " @SUM(A1)", "-2+3", "-3", 'a "b", c; d', "two\nlines", "Zoë"]
    cells = [str(x).replace(".", ",") if x else "NA" for x in ROW]
    body = as_csv(
        [["=id", *DIABETES.names], *([text, *cells] for text in texts)],
        delimiter=separator,
        quoting=1,
    )
    reply = client.post(FILE, content=body, params={"explain": True})
    rows = from_csv(reply.text, delimiter=separator)
    assert [row["'=id"] for row in rows] == ["007", "'=1+1", "' @SUM(A1)", "'-2+3", *texts[4:]]
    numbers = [
        value for name, value in rows[0].items() if name.startswith(("base", "contribution"))
    ]
    assert not any("." in number for number in numbers)
    total = sum(float(number.replace(",", ".")) for number in numbers)
    assert total == pytest.approx(float(rows[0]["probability"].replace(",", ".")), abs=1e-9)


@pytest.mark.parametrize(
    ("name", "encoding", "is_guessed"),
    [("Zoë Müller", "cp1252", True), ("Иванова Мария", "cp1251", True), ("山田", "cp932", False)],
)
def test_ids_come_back_as_the_same_characters(client, name, encoding, is_guessed):
    body = (f"id,{HEADER}\n" + f"{name},{LINE}\n" * 3).encode(encoding)
    declared = f"text/csv; charset={encoding}"
    requests = [
        {
            "content": body,
            "params": {"encoding": encoding},
            "headers": {"Content-Type": "text/csv; charset=utf-8"},
        },
        {"content": body, "headers": {"Content-Type": declared}},
        {"files": {"file": ("a.csv", body, declared)}},
    ]
    if is_guessed:
        requests.append({"content": body})
    for request in requests:
        assert client.post(FILE, **request).content.decode().startswith("\ufeffid,")
        assert from_csv(client.post(FILE, **request).text)[0]["id"] == name
        request["headers"] = request.get("headers", {}) | JSON
        assert client.post(FILE, **request).json()["predictions"][0]["id"] == name


def test_only_a_file_that_needs_the_byte_order_mark_gets_it(client):
    plain = f"id,{HEADER}\n1,{LINE.replace('34.2', '3')}\n" + f"a,{LINE}\n" * 50_000
    reply = client.post(FILE, content=plain)
    assert reply.content.isascii()
    assert "kg/m2" in reply.text
    late = client.post(FILE, content=f"{plain}Zoë,{LINE}").content
    assert late.startswith(b"\xef\xbb\xbf" + reply.content + "Zoë,".encode())


def test_what_was_left_out_is_listed(client):
    body = f"{HEADER}\n,mg/dL,,,,,,\n{LINE}\n# a note\n{HEADER}\n{LINE}"
    assert client.post(FILE, content=body).headers["X-Rows-Left-Out"] == "3"
    reply = client.post(FILE, content=body, headers=JSON).json()
    assert [each["row"] for each in reply["left_out"]] == [2, 4, 5]


def test_the_option_in_a_refusal_can_be_sent_as_it_is(client):
    body = f"{HEADER.replace('blood_pressure', 'Blood')}\n{LINE}"
    problems = client.post(FILE, content=body).json()["detail"]
    assert problems[0]["ctx"] == {"features": ["blood_pressure"], "columns": ["Blood"]}
    query = problems[-1]["msg"].split()[-1]
    [row] = from_csv(client.post(FILE + query, content=body).text)
    assert row["missing"] == "insulin"


def test_bad_rows_stay_in_place_across_blocks(client):
    lines = [f"{n},{LINE}" if n % 1000 else f"{n},{LINE},too,long" for n in range(9000)]
    body = "\n".join([f"id,{HEADER}", *lines])
    as_text = client.post(FILE, content=body)
    as_json = client.post(FILE, content=body, headers=JSON)
    assert as_text.headers["X-Rows-Failed"] == as_json.headers["X-Rows-Failed"] == "9"
    both = zip(from_csv(as_text.text), as_json.json()["predictions"], strict=True)
    for n, (row, entry) in enumerate(both):
        assert (row["id"], entry["row"]) == (str(n), n + 2)
        if n % 1000:
            assert (entry["id"], entry["probability"]) == (str(n), float(row["probability"]))
        else:
            assert (row["age"], row["probability"]) == ("45,too,long", "")
            assert entry == {"row": n + 2, "id": str(n), "error": row["error"]}


def test_a_scored_file_can_be_scored_again(client):
    first = client.post(FILE, content=f"{HEADER}\n{LINE}").content
    [row] = from_csv(client.post(FILE, content=first, params={"threshold": 1}).text)
    assert (row["input_prediction"], row["prediction"]) == ("diabetes", "no_diabetes")


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"content": f"{HEADER}\n{LINE.replace('155', '8.6')}"}, "Row 2: glucose must be"),
        ({"files": {"upload": ("a", LINE)}}, "no field named file"),
        ({"files": [("file", ("a", LINE)), ("file", ("b", LINE))]}, "one multipart field"),
        (
            {"content": "--x\r\n", "headers": {"Content-Type": "multipart/form-data; boundary=x"}},
            "cut short",
        ),
        ({"content": LINE, "headers": {"Content-Type": "multipart/form-data"}}, "malformed"),
    ],
)
def test_a_refusal_names_its_cause(client, request_, cause):
    reply = client.post(FILE, **request_)
    assert reply.status_code == 422
    assert cause in reply.text


def test_the_warnings_column(client):
    lines = [HEADER, LINE, LINE.replace("155", "250").replace("45", "12")]
    rows = from_csv(client.post(FILE, content="\n".join(lines)).text)
    assert [row["warnings"].split() for row in rows] == [
        [],
        [
            "outside_training_range:glucose",
            "outside_training_range:age",
            "diagnostic_glucose:glucose",
        ],
    ]


@pytest.mark.parametrize(
    ("accept", "kind"),
    [
        ("*/*", "text/csv"),
        ("text/html", "text/csv"),
        ("application/json, text/plain, */*", "application/json"),
        ("application/json, text/csv", "application/json"),
        ("text/csv, application/json", "text/csv"),
        ("text/csv;q=0.4, application/json;q=0.5", "application/json"),
        ("application/json;q=0.4, text/csv;q=0.5", "text/csv"),
        ("application/json;q=0", "text/csv"),
        ("text/csv;q=0, */*", "application/json"),
        ("nonsense;;", "text/csv"),
    ],
)
def test_the_accept_header_chooses_the_reply(client, accept, kind):
    reply = client.post(FILE, content=LINE, headers={"Accept": accept})
    assert reply.headers["Content-Type"].startswith(kind)


@pytest.mark.parametrize(
    "lines", [["application/json,"], [", ,application/json"], ["image/png", "application/json"]]
)
def test_accept_may_have_empty_elements_and_several_lines(client, lines):
    reply = client.post(FILE, content=LINE, headers=[("Accept", line) for line in lines])
    assert reply.headers["Content-Type"] == "application/json"


def test_only_the_disposition_names_a_part(client):
    def send(field, content_type):
        return client.post(FILE, files={field: ("a.csv", f"{HEADER}\n{LINE}", content_type)})

    assert send("file", 'text/csv; name="a.csv"').status_code == 200
    assert send("other", 'text/csv; name="file"').status_code == 422
