"""Runs the manual's examples. Those in Rust are doctests."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page.read_text() for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
# These open with a command that needs a GPU, cargo or a long time, or with no example.
NOT_RUN = [
    "README",
    "architecture",
    "contributing",
    "gpus",
    "performance",
    "results",
    "tutorial-agent",
    "tutorial-simulator",
]
# Every Python example of these is run, in order.
IN_PYTHON = ["README.md", "imitation.md", "python.md", "studies.md", "tutorial-python.md"]


def blocks(page):
    return re.findall(r"^```(\w*).*?\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if page.removesuffix(".md") not in NOT_RUN])
def test_a_page_opens_with_an_example_that_runs(page):
    language, code = blocks(page)[0]
    assert language in ("sh", "python", "rust")
    if language == "python" and page not in IN_PYTHON:
        exec(code, {"__name__": "__main__"})  # noqa: S102 (it is ours)
    for line in code.replace("\\\n", "").splitlines() if language == "sh" else []:
        words = shlex.split(line, comments=True)
        assert words[0] == "autodidact"
        subprocess.run([sys.executable, "-m", *words], check=True)


@pytest.mark.parametrize("page", IN_PYTHON)
def test_the_python_examples_of_a_page_run_and_leave_a_model(page, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Path("store").absolute().as_uri())
    names = {"__name__": "__main__"}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)  # noqa: S102 (it is ours)
    assert list(Path().rglob("*.safetensors"))
