"""The path of a linear ridge fit."""
