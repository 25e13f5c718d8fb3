"""A launcher as files: its script, the programs that it calls, and its copy of ocishim."""
