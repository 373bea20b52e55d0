"""The one iterative solver, and what every likelihood that it serves has along `lam`."""
