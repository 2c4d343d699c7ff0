"""Runs each guide's Python blocks, in order, as one program in an empty folder."""

import re
import runpy
from pathlib import Path

import pytest

GUIDES = sorted((Path(__file__).parents[1] / "docs" / "guides").glob("*.md"))


@pytest.mark.parametrize("guide", GUIDES, ids=lambda path: path.stem)
def test_the_program_of_a_guide_runs(guide, tmp_path, monkeypatch):
    blocks = re.findall(r"^```python\n(.*?)^```$", guide.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    assert blocks, f"{guide.name} has no program."
    program = tmp_path / f"{guide.stem}_guide.py"
    program.write_text("\n".join(blocks), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    # In this process, so that the guides share their imports and compiled code with the other tests.
    runpy.run_path(str(program), run_name="__main__")
