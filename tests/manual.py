"""Runs the manual's examples. As a script, it rewrites their printed output and their figures.

An example is a Python block. A text block right after it is what it prints, and an image after
those is the figure that it draws.
"""

import contextlib
import importlib.util
import io
import re
import sys
import tempfile
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(
    r"(?:<!-- needs: (?P<needs>\w+) -->\n)?```python\n(?P<code>.*?)```\n"
    r"(?:\n```text\n(?P<output>.*?)```\n)?"
    r"(?:\n!\[[^\]]*\]\((?P<figure>[^)]*)\))?",
    re.DOTALL,
)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if EXAMPLE.search(page.read_text("utf-8"))
]


def examples(page):
    """Each example that can run here, with what it printed."""
    names = {"__name__": "example"}
    for example in EXAMPLE.finditer(page.read_text("utf-8")):
        if example["needs"] and not importlib.util.find_spec(example["needs"]):
            continue
        plt.close("all")
        with (
            contextlib.redirect_stdout(io.StringIO()) as printed,
            pd.option_context("display.width", 100, "display.max_columns", 20),
        ):
            exec(compile(example["code"], page.name, "exec"), names)
        yield example, re.sub(r" +\n", "\n", printed.getvalue())


def refresh(page):
    text, outputs = page.read_text("utf-8"), []
    for example, printed in examples(page):
        if example["output"] is not None:
            outputs.append((example.span("output"), printed))
        if example["figure"]:
            plt.gcf().savefig(page.parent / example["figure"], dpi=90)
    for (start, end), printed in reversed(outputs):
        text = text[:start] + printed + text[end:]
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Each of.*one cluster only")
    pages = [Path(name).resolve() for name in sys.argv[1:]] or PAGES
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for page in pages:
            refresh(page)
