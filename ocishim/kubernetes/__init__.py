"""What the installer DaemonSet does to its node, and tells the cluster."""
