import doctest
import inspect
import subprocess
import sys
from pathlib import Path

import autodidact
import gymnasium
import numpy
import pytest


def methods_of(kind):
    own = vars(kind).items() if inspect.isclass(kind) else ()
    return [
        name
        for name, value in own
        if name[0] != "_" and (callable(value) or inspect.ismethoddescriptor(value) or isinstance(value, property))
    ]


PUBLIC = {name: getattr(autodidact, name) for name in autodidact.__all__}


@pytest.mark.parametrize("name", [name for name, own in PUBLIC.items() if inspect.isfunction(own) or methods_of(own)])
def test_each_function_and_class_has_an_example_that_runs(name, monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    names = {"autodidact": autodidact, "gymnasium": gymnasium, "numpy": numpy}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), names, name, None, 0)
    assert example.examples
    assert doctest.DocTestRunner().run(example).failed == 0
    assert all(inspect.getdoc(getattr(PUBLIC[name], method)) for method in methods_of(PUBLIC[name]))


def test_the_stubs_are_those_of_the_native_module():
    Path("allowed").write_text("autodidact._native.__all__")
    subprocess.run([sys.executable, "-m", "mypy.stubtest", "--allowlist", "allowed", "autodidact._native"], check=True)
