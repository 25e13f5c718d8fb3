"""What is on a node: its launchers and containers, and where each container's execs go."""
