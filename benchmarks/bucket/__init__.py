"""The race from the simulated bucket."""
