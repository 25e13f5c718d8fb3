"""Installs and uninstalls a launcher, and guards the containers that a change could harm."""
