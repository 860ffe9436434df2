"""`medpredict score`: its input, its output and its messages."""

import os
import pty
import subprocess
import termios

import pytest

from medpredict.bundled.simulate import simulate_csv
from scripts.launch import MEDPREDICT, free_port, medpredict
from tests.helpers import HEADER, LINE, from_csv, run


@pytest.fixture
def cohort(tmp_path):
    path = tmp_path / "in.csv"
    path.write_bytes(simulate_csv(4000, seed=2))
    with path.open("a") as file:
        file.write(f"{LINE.replace('155', '250')},x\n{LINE.replace('155', '8')},x\n")
    return path


def test_in_process_over_http_and_with_url_all_agree(cohort, tmp_path):
    with medpredict(api_keys="secret", max_batch_rows=900) as server:
        query, key = {"explain": True, "threshold": 0.6}, {"X-API-Key": "secret"}
        uploaded = server.client.post(
            "/predict/diabetes/file", content=cohort.read_bytes(), params=query, headers=key
        )
        command = "score", "diabetes", cohort, "--explain", "--threshold", 0.6
        local = run(*command, "-o", tmp_path / "out.csv")
        remote = run(*command, "--url", server.url, env={"MEDPREDICT_API_KEY": "secret"})
        assert "valid API key" in run(*command, "--url", server.url).stderr

    assert (tmp_path / "out.csv").read_bytes() == uploaded.content
    assert (local.returncode, local.stderr) == (remote.returncode, remote.stderr)
    assert local.returncode == 1
    assert local.stderr.startswith("Scored 4,001 of 4,002 rows")
    for expected, row in zip(from_csv(uploaded.text), from_csv(remote.stdout), strict=True):
        assert list(row.values())[:14] == list(expected.values())[:14]  # all but the explanation
        contribution = float(row["contribution_age"] or 0)
        assert contribution == pytest.approx(float(expected["contribution_age"] or 0))


def test_standard_input():
    result = run("score", "diabetes", "-", input=f"{HEADER}\n{LINE}\n")
    assert (result.returncode, from_csv(result.stdout)[0]["prediction"]) == (0, "diabetes")


def test_a_refused_file_leaves_the_old_output_and_prints_no_rows(tmp_path):
    (out := tmp_path / "out.csv").write_text("old")
    for options in (("-o", out), ()):
        result = run("score", "diabetes", "-", *options, input=f"{HEADER}\n-{LINE}\n")
        assert (result.returncode, result.stdout) == (2, "")
    assert (list(tmp_path.iterdir()), out.read_text()) == ([out], "old")


def test_it_never_writes_over_its_input(cohort, tmp_path):
    (link := tmp_path / "link.csv").symlink_to(cohort)
    before = cohort.read_bytes()
    with cohort.open() as piped:
        results = (
            run("score", "diabetes", cohort, "-o", link),
            run("score", "diabetes", "-", "-o", cohort, stdin=piped),
        )
    with cohort.open("a") as appended:
        arguments = [MEDPREDICT, "score", "diabetes", cohort]
        assert subprocess.run(arguments, stdout=appended, timeout=30).returncode == 2
    assert all("would replace the input" in result.stderr for result in results)
    assert cohort.read_bytes() == before


def test_plain_messages_for_a_missing_file_or_service(cohort):
    for options, cause in (
        (["absent.csv"], "absent.csv"),
        ([cohort, "--url", f"127.0.0.1:{free_port()}"], "Cannot reach"),
    ):
        result = run("score", "diabetes", *options)
        assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
        assert cause in result.stderr


def test_a_terminal_gets_a_progress_bar(cohort, tmp_path):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    subprocess.run(
        [MEDPREDICT, "score", "diabetes", cohort, "-o", tmp_path / "out.csv"], stderr=theirs
    )
    assert b"%|" in os.read(ours, 10_000)
