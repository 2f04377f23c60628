"""`musabridge install`: does everything in a work folder, and only then changes the environment."""
