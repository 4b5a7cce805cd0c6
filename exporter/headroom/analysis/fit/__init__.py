"""Whether a model fits, from its headers and its server's settings."""

import headroom.servers.registry  # noqa: F401  # It gives each `Plan` its server's loader.
