"""The path of a linear ridge fit whose coefficients have bounds."""
