"""A cpuset that has or may get shared CPUs, and the view that hides those from its container."""
