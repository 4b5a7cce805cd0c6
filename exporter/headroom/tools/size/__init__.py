"""`headroom size`: its inputs, its text and its patches."""
