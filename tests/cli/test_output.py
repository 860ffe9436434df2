"""What a command leaves on the disk when it is stopped, and how it uses its streams."""

import io
import os
import signal
import stat
import subprocess
import sys

import pytest

from medpredict.atomic import replacing
from medpredict.bundled.simulate import simulate_csv
from medpredict.model.store import load
from scripts.launch import MEDPREDICT
from tests.helpers import HEADER, LINE, command, run

WITH_NAMED_DRAFTS = (
    "import os; vars(os).pop('O_TMPFILE', 0); from medpredict.cli import main; exit(main())"
)


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs O_TMPFILE")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, signal.SIGHUP, pytest.param(signal.SIGKILL, marks=on_linux)]
)
def test_a_signal_leaves_no_rows_behind(tmp_path, number):
    (out := tmp_path / "out.csv").write_text("old")
    start = [MEDPREDICT] if number == signal.SIGKILL else [sys.executable, "-c", WITH_NAMED_DRAFTS]
    with subprocess.Popen(
        [*start, "score", "diabetes", "-", "-o", out], stdin=subprocess.PIPE
    ) as process:
        # The pipe holds little, so once this returns, most of the rows have been scored.
        process.stdin.write((f"{HEADER}\n" + f"{LINE}\n" * 200_000).encode())
        process.stdin.flush()
        assert len(contents(tmp_path)) == (1 if number == signal.SIGKILL else 2)
        process.send_signal(number)
        assert process.wait(20) in (128 + number, -signal.SIGKILL)
    assert contents(tmp_path) == {out: b"old"}


@pytest.mark.parametrize("is_nameless", [True, False])
def test_a_draft_is_private_and_the_file_gets_the_usual_mode(tmp_path, monkeypatch, is_nameless):
    if not is_nameless:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    usual, old = tmp_path / "usual", tmp_path / "old"
    usual.touch()
    old.touch()
    old.chmod(0o640)
    for path, mode in ((tmp_path / "new", usual.stat().st_mode), (old, old.stat().st_mode)):
        with replacing(path) as file:
            file.write(b"rows")
            file.seek(0)
            assert (file.read(), stat.S_IMODE(os.fstat(file.fileno()).st_mode)) == (b"rows", 0o600)
        assert (path.read_bytes(), path.stat().st_mode) == (b"rows", mode)


def test_output_to_dev_stdout_appends(tmp_path):
    (data := tmp_path / "in.csv").write_text(f"{HEADER}\n{LINE}\n")
    (out := tmp_path / "all.csv").write_text("before\n")
    with out.open("ab") as appended:
        subprocess.run(
            [MEDPREDICT, "score", "diabetes", data, "-o", "/dev/stdout"],
            stdout=appended,
            check=True,
        )
    assert out.read_text() == "before\n" + run("score", "diabetes", data).stdout


def test_train_reads_a_pipe_and_saves_though_nobody_reads_its_output(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    options = ["--data", "/dev/stdin", "--trees", "5", "--out", tmp_path]
    result = subprocess.run(
        [MEDPREDICT, "train", "diabetes", *options],
        input=simulate_csv(300, seed=1),
        stdout=writer,
        stderr=subprocess.PIPE,
        check=False,
    )
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")
    assert load("diabetes", tmp_path).card["data"]["rows"] == 300
    assert (tmp_path / "breast-cancer.joblib").exists()


def test_an_error_without_a_number_is_still_worded(capsys, monkeypatch, tmp_path):
    def fail(_):
        raise io.UnsupportedOperation("not seekable")

    monkeypatch.setattr("medpredict.cli.model_commands.run_train", fail)
    assert command(capsys, "train", "--out", tmp_path) == (2, "", "medpredict: not seekable\n")
