"""The public fitting functions: each checks its options and calls the stages in order."""
