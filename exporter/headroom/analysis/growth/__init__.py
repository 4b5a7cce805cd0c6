"""Why a memory pool grew: a leak, fragmentation, a cache, a load or more traffic."""
