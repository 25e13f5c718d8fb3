"""Changes to a node: the launcher, and containerd's config."""
