"""Bind, learn and evaluate the code of one operand."""
