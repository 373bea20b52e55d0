"""The path of a generalised linear model."""
