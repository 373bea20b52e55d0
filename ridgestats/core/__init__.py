"""The numerical core: arrays in, frozen records out.

Notation: n rows; p columns, of which M are unpenalised ("free") and q penalised; r is the rank of
the penalised columns once the free ones are projected out; k responses make up Y; L is a number of
`lam` values.
"""
