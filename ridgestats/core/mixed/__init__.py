"""Models with random terms, whose variances REML chooses."""
