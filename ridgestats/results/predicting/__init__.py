"""Predictions for new rows and for held-out ones."""
