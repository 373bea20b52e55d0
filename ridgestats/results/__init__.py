"""Labels on the core's records: what a fitting function returns, and its storage."""
