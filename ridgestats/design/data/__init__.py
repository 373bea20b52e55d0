"""From the tables that users hold to the complete rows of the columns that a model names."""
