import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from dask_halving.estimators import halving, plain

ROOT = Path(__file__).parent.parent
# These two need a batch system, and the tests of Slurm cover them.
EXAMPLES = sorted({p.name for p in ROOT.glob("examples/*.py")} - {"datasets.py", "slurm.py"})
PAGES = sorted({str(p.relative_to(ROOT)) for p in ROOT.glob("docs/*.md")} - {"docs/hpc.md"})


def code_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_runs_and_leaves_no_files(name, tmp_path):
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / name],
        cwd=tmp_path,
        env={**os.environ, "MPLBACKEND": "Agg"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert re.search(r"\d\.\d", done.stdout)
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("page", [page for page in ["README.md", *PAGES] if code_blocks(page)])
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    names = {}
    for block in code_blocks(page):
        exec(compile(block, page, "exec"), names)
    assert any(hasattr(value, "cv_results_") for value in names.values())


def test_the_code_of_the_hpc_guide_is_python():
    assert all(compile(block, "hpc.md", "exec") for block in code_blocks("docs/hpc.md"))


@pytest.mark.parametrize("module", [halving, plain])
def test_docstring_examples(module):
    failed, tried = doctest.testmod(module)
    assert tried and not failed
