"""The page's code passes ESLint, and is formatted by Prettier."""

import subprocess

import pytest

from tests.helpers import ROOT, node_program

CHECKS = {
    "eslint": ["--config", "tests/eslint.config.mjs"],
    "prettier": ["--check", "--print-width", "100"],
}


@pytest.mark.parametrize("tool", CHECKS)
def test_the_page_is_clean(tool):
    command = [node_program(tool), *CHECKS[tool], "app/medpredict/web"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
