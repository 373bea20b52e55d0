"""The examples in the README and the docs run, page by page."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]
EXAMPLE = re.compile(r"(?:<!-- needs: (\w+) -->\n)?```python\n(.*?)```", re.DOTALL)


@pytest.mark.filterwarnings("ignore:Each of.*one cluster only")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for needs, code in EXAMPLE.findall(page.read_text("utf-8")):
        if needs:
            pytest.importorskip(needs)
        exec(compile(code, page.name, "exec"), names)
    assert {"rs", "RidgeRegressor"} & names.keys()


def test_the_readme_shows_the_demo_and_its_output(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    readme, demo = (
        (ROOT / "README.md").read_text("utf-8"),
        (ROOT / "examples/longley.py").read_text(),
    )
    exec(demo, {})
    assert demo in readme
    assert capsys.readouterr().out in readme
