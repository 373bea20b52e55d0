"""Fits that use only products with the design, for those too large to factorise."""
