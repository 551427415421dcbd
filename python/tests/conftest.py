import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

# A job that a script starts in the background ignores Ctrl-C, and the tests that send it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    monkeypatch.delenv("AUTODIDACT_PYTHON", raising=False)


@pytest.fixture
def command():
    """Runs the package's own `autodidact` command, and gives its JSON."""

    def run(*arguments):
        program = [Path(sys.executable).with_name("autodidact"), *map(str, arguments), "--json"]
        done = subprocess.run(program, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run
