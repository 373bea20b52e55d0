"""Tests and intervals of coefficients and terms."""
