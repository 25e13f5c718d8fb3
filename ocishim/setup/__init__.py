"""Installs and uninstalls a launcher, with its copy of ocishim."""
