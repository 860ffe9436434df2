import graphlib
import json
import re
import subprocess
import sys
import zipfile
from collections import Counter

import grimp
import pytest

from scripts.launch import launch
from tests.helpers import PATIENT, ROOT


def test_the_wheel_works_beside_a_users_own_app_package(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    site = tmp_path / "site"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    assert [path.name for path in site.iterdir() if "-" not in path.name] == ["medpredict"]
    assert (site / "medpredict" / "py.typed").exists()

    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__init__.py").write_text("raise SystemExit('not ours')")
    command = [sys.executable, "-m", "medpredict", "serve", "--port", "{port}"]
    with launch(command, {"PYTHONPATH": site}, cwd=tmp_path) as server:
        assert str(site / "medpredict" / "models") in server.log
        assert server.client.post("/predict/diabetes", json=PATIENT).is_success
        assert server.client.get("/static/page.js").is_success
    code = "import medpredict; print(medpredict.__file__, medpredict.train('breast-cancer'))"
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env={"PYTHONPATH": str(site)}, text=True
    )
    assert printed.startswith(str(site))


def test_the_readme_shows_the_real_answer(client):
    readme = (ROOT / "README.md").read_text()
    path, body = re.search(r"curl \S*8000(\S+) -d '(.*?)'", readme, re.DOTALL).groups()
    shown = json.loads(re.search(r"```json(.*?)```", readme, re.DOTALL)[1])
    shown["probability"] = pytest.approx(shown["probability"], abs=1e-12)
    assert client.post(path, content=body).json() == shown


def test_no_two_modules_or_classes_share_a_name():
    """A plural counts as the same name."""
    package = ROOT / "app" / "medpredict"
    files = list(package.rglob("*.py"))
    modules = [path.parent.name if path.stem == "__init__" else path.stem for path in files]
    source = "".join(path.read_text() for path in files)
    for names in (modules, re.findall(r"^class _?(\w+)", source, re.MULTILINE)):
        counts = Counter(name.removesuffix("s") for name in names)
        assert [name for name, count in counts.items() if count > 1] == []


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count too. Only the front page, which names everything, does not."""
    graph = grimp.build_graph("medpredict", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    imports["medpredict"] = set()
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100
