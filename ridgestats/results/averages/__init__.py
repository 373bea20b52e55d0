"""Margins and adjusted means."""
