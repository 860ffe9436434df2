"""A browser that is on another origin, or that reaches /docs through a proxy."""

import json
import subprocess

import pytest
from playwright.sync_api import expect

from scripts.launch import medpredict
from tests.clients.nginx import behind_nginx
from tests.helpers import HEADER, LINE, PATIENT, from_csv, program

FETCH = """async ([url, headers, body]) => {
  try {
    const response = await fetch(url, { method: "POST", headers, body });
    return [response.status, await response.text()];
  } catch (error) {
    return [0, error.name];
  }
}"""


@pytest.mark.parametrize("keys", [{}, {"api_keys": "secret"}], ids=["open", "keys"])
def test_fetch_from_another_origin(page, server, keys):
    expected = server.client.post("/predict/diabetes", json=PATIENT).json()["probability"]
    with medpredict(cors_origins=server.url, **keys) as other:

        def post(route, body, kind="application/json", key="secret"):
            headers = {"Content-Type": kind} | ({"X-API-Key": key} if keys else {})
            text = body if isinstance(body, str) else json.dumps(body)
            return page.evaluate(FETCH, [f"{other.url}/predict/diabetes{route}", headers, text])

        page.goto(f"{server.url}/health")
        assert json.loads(post("", PATIENT)[1])["probability"] == expected
        batch = json.loads(post("/batch", {"instances": [PATIENT]})[1])
        assert batch["predictions"][0]["probability"] == expected
        (row,) = from_csv(post("/file", f"{HEADER}\n{LINE}\n", "text/csv")[1])
        assert float(row["probability"]) == pytest.approx(expected, abs=1e-4)

        status, text = post("", {**PATIENT, "glucose": "high"})
        assert (status, "glucose" in text) == (422, True)
        assert post("", PATIENT, key="wrong")[0] == (401 if keys else 200)

        page.goto(f"http://localhost:{server.port}/health")  # an origin that is not listed
        assert post("", PATIENT) == [0, "TypeError"]


def test_execute_works_unedited_on_every_route_behind_nginx(page, server, tmp_path):
    paths = server.client.get("/openapi.json").json()["paths"]
    statuses = {}
    with behind_nginx(server, tmp_path) as proxy:
        page.goto(f"{proxy.url}/risk/docs/")
        expect(page.locator(".opblock")).to_have_count(sum(map(len, paths.values())))
        for operation in page.locator(".opblock").all():
            path = operation.locator("[data-path]").get_attribute("data-path")
            # Events are dispatched, since a real click first waits for each animation to end.
            operation.locator(".opblock-summary-control").dispatch_event("click")
            operation.locator(".try-out__btn").dispatch_event("click")
            with page.expect_response(f"{proxy.url}/risk{path.replace('{version}', '*')}*") as sent:
                operation.locator(".execute").dispatch_event("click")
            statuses[path] = sent.value.status
            operation.locator(".opblock-summary-control").dispatch_event("click")
    assert statuses == {path: 404 if path.endswith("/shadow") else 200 for path in paths}


def test_docs_fit_a_phone(page, server):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{server.url}/docs")
    operation = page.locator(".opblock-post").first
    operation.wait_for()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    operation.click()
    operation.get_by_role("button", name="Try it out").click()
    operation.get_by_role("button", name="Execute").click()
    operation.locator(".live-responses-table").wait_for()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize(
    ("path", "choice", "expected"),
    [
        ("/predict/diabetes/file", None, "text/csv"),
        ("/predict/diabetes/file", "application/json", "application/json"),
        ("/evaluate/diabetes", None, "application/json"),
        ("/evaluate", "text/html", "text/html"),
    ],
)
def test_the_curl_line_gets_the_media_type_that_is_shown(
    page, server, tmp_path, path, choice, expected
):
    page.goto(f"{server.url}/docs")
    operation = page.locator(".opblock", has=page.locator(f'[data-path="{path}"]'))
    operation.locator(".opblock-summary-control").dispatch_event("click")
    operation.locator(".try-out__btn").dispatch_event("click")
    media_type = operation.locator('.response[data-code="200"] select').first
    if choice:
        media_type.select_option(choice)
    assert media_type.input_value() == expected
    example = operation.locator("textarea").input_value()
    operation.locator(".execute").dispatch_event("click")
    line = operation.locator("pre.curl").text_content()

    (tmp_path / "rows.csv").write_text(example)
    assert example in line
    program("curl")
    for command in (line, line.replace(example, "@rows.csv")):
        command += " --silent --output reply --write-out '%{http_code} %{content_type}'"
        reply = subprocess.check_output(command, shell=True, text=True, cwd=tmp_path, timeout=20)
        assert reply.startswith(f"200 {expected}")
