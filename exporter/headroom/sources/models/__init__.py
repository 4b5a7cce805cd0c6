"""The model that each server loads, and its KV cache."""
