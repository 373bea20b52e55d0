"""Tables from plain values, in four formats. Nothing here computes a statistic."""
