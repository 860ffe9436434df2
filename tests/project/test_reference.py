"""The reference pages list what the product has, and nothing else."""

import inspect
import re
from dataclasses import fields

import pytest

import medpredict
from medpredict.cli import main
from medpredict.evaluation.verdict import RULES
from medpredict.options import (
    BuildOptions,
    EvaluateOptions,
    RecalibrateOptions,
    TrainOptions,
    declared,
)
from tests.helpers import DIABETES, PATIENT, ROOT

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FLAG = r"(?<![\w-])--[a-z][-a-z]*"
DECLARATIONS = {
    "build": BuildOptions,
    "evaluate": EvaluateOptions,
    "recalibrate": RecalibrateOptions,
    "train": TrainOptions,
}


def page(name):
    return (ROOT / "docs" / name).read_text()


def sections(name):
    """The text under each second-level heading."""
    _, *parts = re.split(r"^## (.*)\n", page(name), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def table_rows(text):
    """The cells of each row of a table, without its header."""
    [body] = re.findall(r"^---\|.*\n((?:.+\n)+)", text, re.MULTILINE)
    return [line.split(" | ") for line in body.splitlines()]


def in_backticks(text):
    return re.findall(r"`([^`]+)`", text)


def first_column(text):
    return {name for cell, *_ in table_rows(text) for name in in_backticks(cell)}


def help_text(capsys, *command):
    with pytest.raises(SystemExit):
        main([*command, "--help"])
    return capsys.readouterr().out


def test_commands_and_flags(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")  # so that no flag is split over two lines
    documented = sections("commands.md")
    shared = set(re.findall(FLAG, documented.pop("Shared options"))) | {"--model-dir", "--help"}
    documented["train"] += sections("tasks.md")["Algorithm options"]
    assert set(documented) == set(re.findall(r"^    (\w+)", help_text(capsys), re.MULTILINE))

    every_flag = set()
    for command, text in documented.items():
        flags = set(re.findall(FLAG, help_text(capsys, command)))
        assert set(re.findall(FLAG, text)) - shared == flags - shared, command
        every_flag |= flags
    assert shared <= every_flag


@pytest.mark.parametrize("function", DECLARATIONS)
def test_python_keywords(function):
    parameters = inspect.signature(getattr(medpredict, function)).parameters
    flags = declared(DECLARATIONS[function], "command")
    for name, option in declared(DECLARATIONS[function]).items():
        assert parameters[name].default == option.default
        assert name in flags or re.search(rf"`{name}`|\b{name}=", page("python.md")), name


def test_python_names():
    shown = re.findall(r"(?:`|medpredict\.)(\w+)", page("python.md"))
    assert set(medpredict.__all__) <= set(shown)


def test_settings_and_their_defaults():
    units = {"KiB": 1 << 10, "MiB": 1 << 20}
    documented = {}
    for name, default, _ in table_rows(sections("operations.md")["Settings"]):
        if default.endswith("iB"):
            size, unit = default.split()
            default = int(size) * units[unit]
        documented[name.strip("`").lower()] = str(default).lower()

    settings = medpredict.Settings.model_fields
    defaults = {name: str(field.default).lower() for name, field in settings.items()}
    assert documented == defaults | {"model_dir": "bundled", "cors_origins": "none"}


def test_task_keys():
    documented = sections("tasks.md")
    assert first_column(documented["Keys of the task"]) == {key.name for key in fields(DIABETES)}
    feature_keys = {key.name for key in fields(DIABETES.features[0])} - {"name"}
    assert first_column(documented["Keys of a feature"]) == feature_keys


def test_findings_and_their_conclusions():
    documented = {
        (conclusion.strip("`"), code)
        for conclusion, text in sections("findings.md").items()
        for code in first_column(text)
    }
    assert documented == {(rule.conclusion, rule.code) for rule in RULES}


def test_routes(client):
    documented = set()
    for cell, _ in table_rows(sections("api.md")["Routes"]):
        method, *paths = " ".join(in_backticks(cell)).split()
        documented |= {(method.lower(), path) for path in paths}

    published = set()
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        general = re.sub("diabetes|breast-cancer", "{model}", path)
        published |= {(method, general.removesuffix("/versions/{version}")) for method in methods}
    assert documented == {route for route in published if "{version}" not in route[1]}


def test_metrics_and_their_labels(client):
    documented = {
        name: set(in_backticks(labels.split("such as")[0]))
        for names, labels in table_rows(sections("operations.md")["Metrics"])
        for name in in_backticks(names)
    }
    client.post("/predict/diabetes", json=PATIENT)
    scrape = client.get("/metrics").text
    assert set(documented) == set(re.findall(r"# TYPE medpredict_(\w+)", scrape))
    for name, labels in re.findall(r"^medpredict_(\w+){(.*)}", scrape, re.MULTILINE):
        if name in documented:  # a histogram's series have other names
            assert set(re.findall(r'(\w+)="', labels)) == documented[name], name


def anchors(path):
    prose = re.sub(r"```.*?```", "", path.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("path", [*MANUAL, ROOT / "CHANGELOG.md"], ids=lambda path: path.name)
def test_every_link_leads_somewhere(path):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / name if name else path
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_manual_names_only_source_files_that_exist():
    for path in MANUAL:
        for name in re.findall(r"[` ]([\w/]+/\w+\.py)\b", path.read_text()):
            assert (ROOT / name).exists() or (ROOT / "app/medpredict" / name).exists(), name


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\[.*\]\((.*)\) \|", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert {ROOT / name for name in listed} == set((ROOT / "docs").glob("*.md"))
