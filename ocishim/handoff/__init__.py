"""The ways in which a plan reaches the runtime's init process."""
