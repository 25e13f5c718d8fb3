"""Runs in the runtime's place. launchers/launcher.sh comes first, then main.py."""
