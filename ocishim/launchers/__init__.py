"""A launcher as a file: its text, the programs that it calls, and how files are replaced."""
