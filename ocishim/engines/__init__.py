"""How each container engine is told of a launcher."""
