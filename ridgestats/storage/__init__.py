"""Stored fits: their schema, its migrations, and the files. See docs/storage.md."""
