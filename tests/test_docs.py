import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_python(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M))


@pytest.mark.parametrize("page", [page for page in PAGES if extract_python(page)], ids=lambda page: page.name)
def test_the_code_on_each_page_runs(page, tmp_path, monkeypatch):
    shutil.copy(ROOT / "tests" / "r" / "frame.rds", tmp_path)
    monkeypatch.chdir(tmp_path)
    scope = {}
    exec(compile(extract_python(page), page.name, "exec"), scope)
    assert "fqreg" in scope


@pytest.mark.parametrize("page", [*PAGES, *sorted((ROOT / "vignettes").glob("*.md"))], ids=lambda page: page.name)
def test_relative_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
