"""Reading and writing task files."""

import re
import subprocess
import sys

import pytest

from medpredict import InputError
from medpredict.bundled import BUNDLED, bundled_task
from medpredict.task.toml_file import parse_task, read_task, task_text
from tests.helpers import ROOT

TOP = 'name = "heart"\nlabels = ["no", "yes"]\n'
AGE = "[features.age]\nrange = [18, 110]\n"


@pytest.mark.parametrize("name", BUNDLED)
def test_a_bundled_task_is_an_ordinary_task_file(name):
    task = read_task(ROOT / f"app/medpredict/bundled/{name}.toml")
    assert task == bundled_task(name) == parse_task(task_text(task))


def test_a_byte_order_mark_and_integer_levels_are_read(tmp_path):
    (tmp_path / "t.toml").write_text(TOP + "[features.stage]\nlevels = [1, 2, 3]", "utf-8-sig")
    assert read_task(tmp_path / "t.toml").features[0].levels == ("1", "2", "3")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "name: it is required"),
        ("name = ", "not valid TOML"),
        (TOP, "features: give 1 to"),
        (TOP + "features = [1]", "features: give each"),
        (TOP + "algoritm = 1\n" + AGE, "algoritm: there is no such key. Did you mean algorithm?"),
        (TOP + "title = 2020-01-01\n" + AGE, "title: it must be a valid string"),
        (TOP + "options = {transform = []}\n" + AGE, "options"),
        (TOP + "options = {trees = 5}\n" + AGE, "options.trees: "),
        (TOP + AGE + "optinal = true", "features.age.optinal: "),
        (TOP + AGE + 'optional = "no"', "features.age.optional: "),
        (TOP + AGE + 'direction = "left"', "features.age.direction: "),
        (TOP + AGE + "sensitivity = 0.9", "belongs above"),
        (TOP + AGE + "[examples.a]\nage = [1]", "examples.a.age: "),
        (TOP + AGE + "[examples.a]\nage = 1", "examples.a: "),
        (TOP + "[features.age]\nrange = [1]", "features.age.range: give two numbers"),
        (TOP + "[features.age]\nrange = [nan, inf]", "features.age.range: "),
        (TOP + '[features.sex]\nlevels = "fm"', "features.sex.levels: "),
    ],
)
def test_a_refusal_names_the_file_and_the_key(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(InputError, match=f"bad.toml: .*{re.escape(message)}"):
        read_task(tmp_path / "bad.toml")


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    (tmp_path / "wide.toml").write_text(TOP + AGE, "utf-16")
    for name in ("wide.toml", "absent.toml"):
        with pytest.raises(InputError, match=name):
            read_task(tmp_path / name)


def test_loading_and_scoring_do_not_import_pydantic():
    code = "import sys, medpredict.cli.score_command;"
    code += "medpredict.load('diabetes'); print(*sys.modules)"
    assert (
        "pydantic" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )
