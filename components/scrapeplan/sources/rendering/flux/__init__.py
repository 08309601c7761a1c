"""What the controllers of Flux would apply."""
