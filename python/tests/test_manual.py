import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*python.md"))]
SNIPPETS = [snippet for page in PAGES for snippet in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)]


@pytest.mark.parametrize("snippet", SNIPPETS, ids=range(len(SNIPPETS)))
def test_a_snippet_runs_and_leaves_a_model(snippet):
    exec(snippet, {"__name__": "__main__"})  # noqa: S102 (it is ours)
    assert list(Path().rglob("*.safetensors"))
    if "pendulum.safetensors" in snippet:
        commands = re.findall(r"^autodidact (.*)", (ROOT / "docs/tutorial-python.md").read_text(), re.MULTILINE)
        for command in commands:
            subprocess.run([sys.executable, "-m", "autodidact", *command.split()], check=True)
        assert Path("curve.png").exists()
        assert Path("pendulum.onnx").exists()
