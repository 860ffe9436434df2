"""Each guide's `sh` blocks run in one shell, as a reader would enter them.

Blocks marked `bash` are not run, because they need Docker, a cluster or pip.
"""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from medpredict import load
from scripts.launch import free_port
from tests.helpers import ROOT, program

END_OF_BLOCK = "-- end of block --"


class Transcript:
    def __init__(self, blocks, outputs, folder):
        self.steps = list(zip(blocks, outputs, strict=True))
        self.folder = folder

    def after(self, words):
        """What was printed by the only block that has these words."""
        [output] = (output for block, output in self.steps if words in block)
        return output

    def json_after(self, words):
        """The JSON that ends that block's output."""
        output = self.after(words)
        starts = [match.start() for match in re.finditer(r"^[{\[]|(?<=}){", output, re.MULTILINE)]
        return json.loads(output[starts[-1] :])


def follow(guide, tmp_path):
    program("curl")
    page = (ROOT / "docs" / guide).read_text().replace("8001", str(free_port()))
    blocks = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    script = "".join(f"{block}echo {END_OF_BLOCK}\n" for block in blocks)

    env = {name: value for name, value in os.environ.items() if "MEDPREDICT_" not in name}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    env |= {"TMPDIR": str(tmp_path), "no_proxy": "localhost"}
    log = tmp_path / "output"
    with log.open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-e", "-c", f"{script}pwd"],
            cwd=ROOT,
            env=env,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        assert shell.wait(300) == 0, log.read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)  # the guide's server, if it still runs

    # The server's log lines can arrive in the middle of any block.
    printed = re.sub(r'{"time".*\n', "", log.read_text())
    *outputs, folder = printed.split(f"{END_OF_BLOCK}\n")
    return Transcript(blocks, outputs, Path(folder.strip()))


def figure(output, name):
    """The value and interval in the last row of a table that has this name."""
    row = re.findall(rf"^{name}.*?  (\S+) +(\S+) to (\S+)$", output, re.MULTILINE)[-1]
    return [float(number) for number in row]


def test_serve(tmp_path):
    guide = follow("serve.md", tmp_path)
    bundled = load("diabetes").version

    answer = guide.json_after("explain=true")
    assert (answer["id"], answer["model_version"]) == ("A17", bundled)
    assert "glucose" in answer["explanation"]["contributions"]
    assert "glucose (mmol/L)" in guide.json_after("8.6")["detail"][0]["msg"]

    counts = re.findall(r"predictions_total{.*} (\S+)", guide.after("/metrics"))
    assert sum(map(float, counts)) == 2001
    assert '"shifted"' in guide.after("/drift")
    served = guide.after("evaluate diabetes year1.csv")
    assert "does not fit" in served
    assert figure(served, "Observed/expected")[2] < 0.5

    shadow = guide.json_after("mv audit.jsonl")
    assert shadow["rows"] > 1000
    assert shadow["mean_difference"] < -0.1
    assert figure(guide.after("--against-shadow"), "Log loss")[1] > 0

    assert shadow["model_version"] in json.dumps(guide.json_after("sleep"))
    assert load("diabetes", guide.folder / "my-models").version == bundled


def test_validate(tmp_path):
    guide = follow("validate.md", tmp_path)

    ours = guide.after("--report")
    assert "does not fit" in ours
    assert figure(ours, "AUC")[0] == pytest.approx(0.85, abs=0.006)
    assert figure(ours, "Observed/expected")[0] == pytest.approx(0.39, abs=0.006)
    assert figure(ours, "Net benefit")[2] < 0
    assert "north" in (guide.folder / "report.html").read_text()

    vendors = guide.after("--risk-column")
    assert figure(vendors, "AUC")[0] == pytest.approx(0.79, abs=0.006)
    assert figure(vendors, "Calibration slope")[0] == pytest.approx(1.6, abs=0.05)

    assert load("diabetes", guide.folder / "my-models").threshold == 0.1
    confirmed = guide.after("--strict")
    assert "does not fit" not in confirmed
    assert figure(confirmed, "AUC")[1] > 0
    assert figure(confirmed, "Net benefit")[1] > 0


def test_add(tmp_path):
    guide = follow("add.md", tmp_path)

    questions = guide.after("/dev/null")
    assert all(word in questions for word in ("stent", "--positive-label", "--features"))
    features = load("study", guide.folder / "my-models").task.names
    assert (len(features), "stent" in features) == (8, False)

    _, low, high = figure(guide.after("--against"), "AUC")
    assert low < 0 < high

    assert all(f'"{name}"' in guide.after("serve") for name in ("study", "cvd", "imported"))
    assert "0.56" in guide.after("export_onnx.py")
    assert guide.json_after("serve")["probability"] == pytest.approx(0.56, abs=0.005)
