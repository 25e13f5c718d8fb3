"""What runs on isolated CPUs, by the kernel's tracer: `verify` and `watch`."""
