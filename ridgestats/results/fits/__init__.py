"""The results classes, and their summaries."""
