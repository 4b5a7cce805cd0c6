"""What several servers have in common, because they share a code base or a way of loading models."""
