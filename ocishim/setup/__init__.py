"""Installing the launcher."""
