"""Least squares within bounds: the linear path, and what Newton's method shares with it."""
