"""Takes traced functions from the eager runtime, and runs their optimized forms in it."""
