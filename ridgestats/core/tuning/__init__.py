"""The choice of `lam`, on any model's path."""
