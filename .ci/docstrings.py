"""Check that all that docs/api.md lists describes its parameters and what it returns."""

import inspect
import pkgutil
import re
import sys
from pathlib import Path

from numpydoc.validate import validate

# No docstring; parameters that are missing, unknown, out of order, untyped or undescribed; and a
# result that is missing or undescribed.
CHECKS = {"GL08", "PR01", "PR02", "PR03", "PR04", "PR07", "RT01", "RT03"}


def public_objects():
    """Each, and whether it must have an example. Users never call a results class themselves."""
    for name in re.findall(r"(?m)^::: (\S+)", Path("docs/api.md").read_text("utf-8")):
        found = pkgutil.resolve_name(name)
        if inspect.ismodule(found):
            yield from ((getattr(found, each), True) for each in found.__all__)
            continue
        is_called = not re.search(r"\.(results|report)\.|(Results|Error|Warning)$", name)
        if is_called:
            yield found, True
        for key, method in inspect.getmembers(found, inspect.isfunction):
            if not key.startswith("_") and method.__module__.startswith("ridgestats"):
                yield method, False


faults = [
    f"{found.__qualname__}: {message}"
    for found, needs_example in dict(public_objects()).items()
    for code, message in validate(f"{found.__module__}.{found.__qualname__}")["errors"]
    if code in CHECKS or (code == "EX01" and needs_example)
]
sys.exit("\n".join(faults) or None)
