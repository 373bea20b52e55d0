"""From rows to a factorisation, on which every `lam` is a diagonal operation."""
