"""What a request costs in memory, and so the largest that is safe."""
