"""The makers of the accelerators that headroom reads."""

# Each is a folder under `sources`, whose `vendor` module defines `VENDOR`. Its sources' names begin with it.
VENDOR_NAMES = ("nvidia", "neuron")
