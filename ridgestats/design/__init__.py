"""From a formula and data to columns, and the same again on new data. The only place for patsy.

tokens -> formula -> (frames -> table) -> learn -> blueprint -> columns
"""
