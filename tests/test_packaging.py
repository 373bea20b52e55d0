"""The built package's description has no link that needs the checkout."""

import re

import pytest

from tests.manual import ROOT

pytest.importorskip("hatchling")
from hatch_build import description

README = (ROOT / "README.md").read_text("utf-8")


def targets(text):
    return re.findall(r"\]\(([^)]+)\)", text)


def test_links_go_to_the_repository():
    found = targets(description(README, "https://example.org/r"))
    kinds = ["raw" if path.endswith(".png") else "blob" for path in targets(README)]
    assert found == list(map("https://example.org/r/{}/main/{}".format, kinds, targets(README)))


def test_without_one_they_name_their_files():
    text = description(README, None)
    assert not targets(text)
    assert all(f"`{path}`" in text and (ROOT / path).exists() for path in targets(README))
