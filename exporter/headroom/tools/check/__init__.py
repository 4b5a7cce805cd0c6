"""`headroom check`: what is to be started, the machine that it is to run on, and whether it fits."""
