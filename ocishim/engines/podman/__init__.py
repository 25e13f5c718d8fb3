"""Podman: its containers.conf, a drop-in for that, and the containers of root and of each user."""
