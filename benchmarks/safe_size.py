"""Sets a real server's safe size beside the size at which it really fails, under an address-space limit.

    python benchmarks/safe_size.py [SEED,WORDS,ROOM_MIB,ALLOCATOR...]

ALLOCATOR is `default`, or `fixed` for a fixed mmap threshold. Needs `tests/rigs/installed_servers.py fastapi
minilm`. Each case takes from one to three minutes of a core.
"""

import random
import sys
import tempfile
import time
from pathlib import Path

from headroom.core.units import MIB

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from rigs.daemon import RunningDaemon
from rigs.minilm_server import FIXED_MMAP_THRESHOLD, MiniLMServer, batch
from rigs.servers import free_datagram_port

CASES = ("21,80,380,default", "22,45,640,default", "5,100,1500,default", "2,100,160,fixed")
REQUESTS = 24
# Memory for each byte of a request, on the high side, so that what is sent stays under a third of the truth.
GUESSED_COST = {"fixed": 3900, "default": 7800}


def measure(folder, seed, words, room, allocator):
    rng, address = random.Random(seed), f"127.0.0.1:{free_datagram_port()}"
    daemon = RunningDaemon(folder, config={"requests": {"listen": address}})
    env = FIXED_MMAP_THRESHOLD if allocator == "fixed" else {}
    try:
        daemon.wait_until_listening()
        with MiniLMServer(folder, address, env) as server:
            server.limit_address_space(room)
            top = room // GUESSED_COST[allocator] // 3
            bodies = [batch(rng, words, rng.randint(1, top)) for _ in range(REQUESTS)]
            assert all(server.send("/embed", body) == 200 for body in bodies)
            time.sleep(10)
            safe = daemon.metric("headroom_request_safe_size_bytes", endpoint="/embed")
            served, fatal = server.first_failure(rng, words, 2.8 * top, 1.08)
    finally:
        daemon.stop()
    ratio = f"{safe / len(fatal):.2f} of it" if safe else "none"
    return (
        f"sent up to {max(map(len, bodies)):,} bytes; served {len(served or ''):,} and failed at "
        f"{len(fatal):,}; safe size {ratio}"
    )


if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        seed, words, room, allocator = case.split(",")
        with tempfile.TemporaryDirectory() as folder:
            print(
                f"{case}: {measure(Path(folder), int(seed), int(words), int(room) * MIB, allocator)}",
                flush=True,
            )
