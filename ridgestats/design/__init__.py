"""From a formula and data to columns, and the same again on new data. The only place for patsy.

syntax and data -> inputs -> evaluate -> learn -> plan -> blueprint -> columns
"""
