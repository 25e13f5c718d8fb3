"""Each call that changes a container's shared CPUs. `cpus` makes the changes for all of them."""
