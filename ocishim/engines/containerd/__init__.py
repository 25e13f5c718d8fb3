"""containerd's config: reading it, adding a runtime handler, and asking the daemon."""
