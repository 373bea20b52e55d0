"""Rows as blocks, wherever they are held, and the sums and splits over them."""
