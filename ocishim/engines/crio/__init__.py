"""CRI-O: its config, its pods, and a drop-in with a handler for the launcher."""
