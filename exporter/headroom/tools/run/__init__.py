"""`headroom run`: a small wrapper around the server, and the daemon in a process beside it.

The wrapper imports only the standard library and reads no setting. A short-lived child checks the flags.
All else that can be misconfigured, crash or hang is in the daemon's process, which starts after the server
and which the wrapper never depends on.
"""
