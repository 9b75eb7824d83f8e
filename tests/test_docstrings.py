"""Every public name has a docstring with an example, and the example is true."""

import doctest
import inspect
import re
import shutil
from pathlib import Path

import pytest
from matplotlib import pyplot

import bettest as bt

NAMES = [name for name in bt.__all__ if name not in ("plots", "DEFAULT_PRIOR")]
NAMES += [f"plots.{name}" for name in bt.plots.__all__]


def public(name):
    return getattr(bt.plots if "." in name else bt, name.removeprefix("plots."))


@pytest.mark.parametrize("name", NAMES)
def test_it_has_an_example_and_explains_every_argument(name):
    docstring = public(name).__doc__
    assert ">>> " in docstring
    if inspect.isfunction(public(name)):
        for argument in inspect.signature(public(name)).parameters:
            assert argument in docstring.partition("Args:")[2]


def test_the_manual_lists_every_name():
    page = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
    listed = re.findall(r"auto(?:function|class):: (\w+)", page)
    assert sorted(listed) == sorted(name for name in NAMES if "." not in name)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_its_examples_run(name, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(public(name)):
        runner.run(example)
    pyplot.close("all")
    assert runner.tries > 0
    assert runner.failures == 0
