"""Errors, tests, intervals and diagnostics at one `lam`."""
