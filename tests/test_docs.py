"""The examples in the README and the docs run, and print what their pages show."""

import re

import matplotlib.pyplot as plt
import pytest

from tests.manual import PAGES, ROOT, examples

NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]\d+)?")


def words(text):
    return re.findall(r"[^\W\d]+", NUMBER.sub("", text))


def check_printed(printed, shown):
    """The last digit of a number that comes from a search may differ between machines."""
    assert words(printed) == words(shown)
    for found, expected in zip(NUMBER.findall(printed), NUMBER.findall(shown), strict=True):
        last_digit = 0 if "e" in expected else 1.01 / 10 ** len(expected.partition(".")[2])
        assert float(found) == pytest.approx(float(expected), rel=1e-3, abs=last_digit)


@pytest.mark.filterwarnings("ignore:Each of.*one cluster only")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example, printed in examples(page):
        check_printed(printed, example["output"] or "")
        if example["figure"]:
            assert plt.get_fignums()
            assert (page.parent / example["figure"]).exists()


def test_the_readme_shows_the_demo_and_its_output(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    readme, demo = (
        (ROOT / "README.md").read_text("utf-8"),
        (ROOT / "examples/longley.py").read_text(),
    )
    exec(demo, {})
    assert demo in readme
    assert capsys.readouterr().out in readme
