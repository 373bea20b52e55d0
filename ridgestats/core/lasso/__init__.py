"""The path of a lasso or elastic net."""
