"""The kernel's tracer: private instances of tracefs, and the decoder of their buffers."""
