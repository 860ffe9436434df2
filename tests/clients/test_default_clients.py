"""Each language's usual client, unmodified. Each posts one body and prints the reply."""

import json
import shutil
import subprocess

import pytest

from tests.helpers import HEADER, LINE, PATIENT, from_csv, program

ROWS = 3000  # enough that a body does not arrive in one piece with its headers
BODIES = {
    "": ("application/json", json.dumps(PATIENT)),
    "/batch": ("application/json", json.dumps({"instances": [PATIENT] * ROWS})),
    "/file": ("text/csv", f"{HEADER}\n" + f"{LINE}\n" * ROWS),
}

JAVA = """
import java.net.URI;
import java.net.http.*;
import java.nio.file.Path;

public class Post {
  public static void main(String[] args) throws Exception {
    var request = HttpRequest.newBuilder(URI.create(args[0])).header("Content-Type", args[1])
        .POST(HttpRequest.BodyPublishers.ofFile(Path.of(args[2]))).build();
    var response = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString());
    System.out.print(response.body());
  }
}
"""
NODE = """
import { readFileSync } from "node:fs";
const [url, type, path] = process.argv.slice(2);
const options = { method: "POST", headers: { "Content-Type": type }, body: readFileSync(path) };
process.stdout.write(await (await fetch(url, options)).text());
"""
R = """
args <- commandArgs(trailingOnly = TRUE)
response <- httr::POST(args[1], body = httr::upload_file(args[3], args[2]))
cat(httr::content(response, "text", encoding = "UTF-8"))
"""
CURL = 'curl --http2 --silent --show-error "$1" -H "Content-Type: $2" --data-binary "@$3"'
CHUNKED_CURL = f'{CURL} -H "Transfer-Encoding: chunked"'


def interpreter(client):
    """The program that runs a client's source file."""
    if client == "r":  # R is slow to install, so CI may go without it
        path = shutil.which("Rscript")
        if not path or subprocess.run([path, "-e", "library(httr)"], check=False).returncode:
            pytest.skip("R with httr is not installed")
        return path
    if client == "java":
        program("javac")  # Running a source file needs the compiler.
    path = program(client)
    return program("sh") if client == "curl" else path


@pytest.mark.parametrize(
    ("client", "name", "source"),
    [
        ("java", "Post.java", JAVA),
        ("node", "post.mjs", NODE),
        ("r", "post.R", R),
        ("curl", "post.sh", CURL),
        ("curl", "post.sh", CHUNKED_CURL),
    ],
    ids=["java", "node", "r", "curl", "chunked curl"],
)
def test_a_default_client_gets_the_right_answers(
    server, tmp_path, monkeypatch, client, name, source
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / name).write_text(source)
    command = [interpreter(client), tmp_path / name]

    def post(route):
        kind, body = BODIES[route]
        (tmp_path / "body").write_text(body)
        arguments = [f"{server.url}/predict/diabetes{route}", kind, tmp_path / "body"]
        return subprocess.check_output([*command, *arguments], text=True, timeout=60)

    single = server.client.post("/predict/diabetes", json=PATIENT).json()
    expected = pytest.approx([single["probability"]] * ROWS, abs=1e-4)
    assert json.loads(post(""))["probability"] == single["probability"]
    assert [row["probability"] for row in json.loads(post("/batch"))["predictions"]] == expected
    reply = post("/file")
    # httr asks for JSON first, and the others for anything.
    rows = json.loads(reply)["predictions"] if client == "r" else from_csv(reply)
    assert [float(row["probability"]) for row in rows] == expected
