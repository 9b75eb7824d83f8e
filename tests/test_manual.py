"""The examples of the README and the docs, and the notebooks, still run."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
# A block of code, and the block of text straight after it, which quotes its output.
EXAMPLE = re.compile(
    r"^```(python|sh)\n(.*?)^```$(?:\s*^```text\n(.*?)^```$)?", re.DOTALL | re.MULTILINE
)
END_OF_OUTPUT = "<end of output>"


def run_examples(examples, folder):
    """What each example prints, when they run in turn in one interpreter."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    steps = (
        code if language == "python" else f"run(['bash', '-ec', {code!r}], check=True)"
        for language, code, _ in examples
    )
    script = f"\nprint({END_OF_OUTPUT!r})\n".join(steps)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    run = subprocess.run(
        [sys.executable, "-u", "-c", f"from subprocess import run\n{script}"],
        cwd=folder,
        env=os.environ | {"PATH": path, "MPLBACKEND": "Agg", "COLUMNS": "100"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    return run.stdout.split(END_OF_OUTPUT)


def is_quoted_truly(quoted, printed):
    """A quotation may leave lines out with `...`, and may wrap them otherwise."""
    parts = re.split(r"^\.\.\.$", quoted, flags=re.MULTILINE)
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in parts)
    return bool(re.fullmatch(pattern, " ".join(printed.split())))


def test_a_wrong_figure_is_not_a_true_quotation():
    printed = "Ship it.\n\nLift +4.0%\nLoss 0.1%\n"
    assert is_quoted_truly("...\nLift +4.0%\n...\n", printed)
    assert not is_quoted_truly("...\nLift +4.1%\n...\n", printed)
    assert not is_quoted_truly("Lift +4.0%\n", printed)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_and_print_what_is_quoted(page, tmp_path):
    examples = EXAMPLE.findall(page.read_text("utf-8"))
    outputs = run_examples(examples, tmp_path)
    for (_, code, quoted), printed in zip(examples, outputs, strict=bool(examples)):
        assert not quoted or is_quoted_truly(quoted, printed), f"{code}\nprinted\n{printed}"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, marks=[pytest.mark.study] * (path.stem not in ("checkout", "trial")))
        for path in NOTEBOOKS
    ],
    ids=lambda path: path.name,
)
def test_the_notebook_runs_and_was_committed_with_its_figures(path, tmp_path):
    import nbclient
    import nbformat

    def figures(notebook):
        outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
        return sum("image/png" in output.get("data", {}) for output in outputs)

    notebook = nbformat.read(path, as_version=4)
    committed = figures(notebook)  # before the run, which replaces the outputs in place
    assert figures(nbclient.execute(notebook, cwd=tmp_path, timeout=600)) == committed > 0
