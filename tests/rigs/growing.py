"""Real servers whose memory grows for a known cause, and what the real daemon says of each."""

import asyncio
import contextlib
import json
import math
import os
import random
import socket
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlencode

import psutil
from prometheus_client.parser import text_string_to_metric_families

from headroom.core.units import KIB, MIB
from rigs import growing_limits
from rigs.daemon import RunningDaemon
from rigs.servers import free_datagram_port

ENDPOINTS = ("/predict", "/embed", "/rerank", "/tokenize", "/classify")
# By kind of run, the causes that are true of it. The first four kinds must be named.
TRUE_CAUSES = {
    "leak": {"leak"},
    "fragmentation": {"fragmentation"},
    "cache": {"cache"},
    "traffic": {"traffic"},
    "leak-as-traffic-falls": {"leak"},  # Slows down, as a cache does.
    "cache-without-hits": {"cache"},  # A straight line, as a leak is, up to 30 to 60 % of the room.
    "leak-and-fragmentation": set(),  # Half each, so that neither alone is the answer.
    "leak-and-traffic": set(),  # Likewise.
}
PLAIN_KINDS = tuple(TRUE_CAUSES)[:4]


class Scene:
    """One server's traffic, which would fill its room in about `seconds`."""

    def __init__(self, kind, seed, seconds):
        self.kind, self.seed, self.name = kind, seed, f"/{kind}-{seed}"
        self._random = draw = random.Random(self.name)
        self.server = draw.choice(("gunicorn", "uvicorn"))
        self.room = draw.randint(70, 140) * MIB
        self.seconds = seconds * draw.uniform(0.85, 1)
        self.culprit, *others = draw.sample(ENDPOINTS, draw.randint(2, 4))
        # Requests a second, what each holds, and for how many milliseconds. The innocent may be the slowest.
        self._endpoints = {
            self.culprit: (draw.uniform(1.2, 2.5), draw.randint(10, 300) * KIB, draw.randint(1, 60))
        } | {
            name: (draw.uniform(0.2, 0.8), draw.randint(10, 800) * KIB, draw.choice((2, 30, 200, 900)))
            for name in others
        }
        self._each = self.room / (self._endpoints[self.culprit][0] * self.seconds)
        self._piece = draw.choice((400, 3000, 40_000, 2**30))  # Python's allocator, the heap, or mmap.
        self._hold_piece = draw.choice((60_000, 2**30))
        self._buffer = draw.randint(30, 100) * KIB
        self._scatter = draw.uniform(0.05, 0.4)
        self._swing, self._period = draw.uniform(0, 0.4), draw.uniform(10, 40)
        self._cache_share = draw.uniform(0.3, 0.6) if kind == "cache-without-hits" else draw.uniform(0.6, 1.1)
        self._keys = int(self.room / self._each / draw.uniform(2, 3))
        self._busy_ms = draw.randint(5000, 8000)

    def requests(self):
        """Each request's time and target, in order. They arrive at random, at a rate that swings."""
        draw, found = self._random, []
        for endpoint, (rate, held, ms) in self._endpoints.items():
            now = 0.0
            while (now := now + draw.expovariate(4 * rate)) < 1.2 * self.seconds:
                swing = 1 + self._swing * math.sin(2 * math.pi * now / self._period)
                is_culprit = endpoint == self.culprit
                if draw.random() < swing * (self._pace(now / self.seconds) if is_culprit else 1) / 4:
                    query = {"hold": self._about(held), "ms": self._about(ms)}
                    query |= self._growth(rate) if is_culprit else {}
                    found.append((now, f"{endpoint}?{urlencode(query)}"))
        return sorted(found)

    def _pace(self, progress):
        if self.kind == "leak-as-traffic-falls":
            return 2.7 * math.exp(-2.5 * progress)
        return 0.3 + 2.2 * progress if self.kind in ("traffic", "leak-and-traffic") else 1

    def _about(self, amount):
        return int(amount * self._random.uniform(1 - self._scatter, 1 + self._scatter))

    def _growth(self, rate):
        share = 0.5 if "-and-" in self.kind else 1
        query = {"piece": self._piece}
        if self.kind.startswith("leak"):
            query["leak"] = self._about(share * self._each / (1.4 if self.kind == "leak-and-traffic" else 1))
        if self.kind.endswith("fragmentation"):
            query["piece"] = 2**30  # Smaller pieces would fill the holes.
            query |= {"fragment": self._about(share * self._each), "buffer": self._buffer}
        if self.kind.endswith("traffic"):
            held = share * self.room / (3.5 * rate * self._busy_ms / 1000)
            query |= {"hold": self._about(held), "ms": self._about(self._busy_ms)}
            query["hold_piece"] = self._hold_piece
        if self.kind.startswith("cache"):
            key = self._random.randrange(self._keys if self.kind == "cache" else 2**60)
            entry = self._about(self._cache_share * self.room / self._keys)
            query |= {"key": key, "entry": entry, "entries": self._keys}
        return query


@dataclass
class Outcome:
    scene: Scene
    said: list = field(default_factory=list)  # (share of the room taken, cause, endpoint), until it ran out.
    alerts: list = field(default_factory=list)  # The last that were seen before then.
    ran_out: bool = False

    @property
    def named_at(self):
        """The share of the room that had gone when the true cause was first named, or None."""
        return next((share for share, cause, _ in self.said if cause in TRUE_CAUSES[self.scene.kind]), None)

    @property
    def blamed(self):
        return any(endpoint == self.scene.culprit for _, _, endpoint in self.said)

    @property
    def mistakes(self):
        allowed = {"unknown", *TRUE_CAUSES[self.scene.kind]}
        causes = {cause for _, cause, _ in self.said} - allowed
        return causes | {endpoint for _, _, endpoint in self.said} - {"", self.scene.culprit}


class _Server:
    def __init__(self, scene, address, is_done):
        self.outcome, self._is_done = Outcome(scene), is_done
        with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
            self.port, fd = listener.getsockname()[1], listener.fileno()
            arguments = {
                "gunicorn": f"--bind fd://{fd} --threads 99 --timeout 0 --no-control-socket growing_app:wsgi",
                "uvicorn": f"--fd {fd} --lifespan off --ws none growing_app:asgi",
            }[scene.server]
            self.process = subprocess.Popen(
                [sys.executable, "-m", scene.server, "--log-level", "error", *arguments.split()],
                cwd=Path(__file__).parent,
                env=os.environ | {"HEADROOM_REQUESTS_LISTEN": address},
                pass_fds=[fd],
                start_new_session=True,  # The scheduler shares the CPU by session.
            )

    async def get(self, target):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        with contextlib.closing(writer):
            writer.write(f"GET {target} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n".encode())
            assert (await reader.read()).startswith(b"HTTP/1.1 200")

    async def warm_up(self):
        await self.get("/health")
        self.pid = (psutil.Process(self.process.pid).children() or [self.process])[0].pid
        self.limit = growing_limits.anonymous_bytes(self.pid) + self.outcome.scene.room

    async def send_traffic(self):
        began, sent = time.monotonic(), []
        for due, target in self.outcome.scene.requests():
            await asyncio.sleep(began + due - time.monotonic())
            if self.outcome.ran_out or self._is_done(self.outcome):
                break
            sent.append(asyncio.create_task(self.get(target)))
        await asyncio.gather(*sent)

    def note(self, causes, alerts):
        outcome, name = self.outcome, self.outcome.scene.name
        left = self.limit - growing_limits.anonymous_bytes(self.pid)
        outcome.ran_out |= left <= 0
        if not outcome.ran_out:
            share = 1 - left / outcome.scene.room
            outcome.said += [(share, c["reason"], c["endpoint"]) for c in causes if c["pool"] == name]
            outcome.alerts = [a for a in alerts if a["labels"].get("pool") == name] or outcome.alerts

    def stop(self):
        self.process.terminate()
        self.process.wait(60)


def run(scenes, folder, is_done=lambda outcome: False):
    """Play the scenes side by side under one daemon, and return an `Outcome` for each."""
    address, limits = f"127.0.0.1:{free_datagram_port()}", folder / "limits.json"
    limits.write_text("{}")
    prefix = [sys.executable, "-I", growing_limits.__file__, limits]
    with contextlib.ExitStack() as cleanup:
        servers = []
        for scene in scenes:
            servers.append(_Server(scene, address, is_done))
            cleanup.callback(servers[-1].stop)
        daemon = RunningDaemon(folder, config={"requests": {"listen": address}}, prefix=prefix)
        cleanup.callback(daemon.stop)
        asyncio.run(_play(servers, daemon.wait_until_listening(), limits))
    return [server.outcome for server in servers]


async def _play(servers, daemon, limits):
    await asyncio.gather(*(server.warm_up() for server in servers))
    staged = limits.with_suffix(".new")
    staged.write_text(json.dumps({s.outcome.scene.name: [s.pid, s.limit] for s in servers}))
    staged.replace(limits)
    traffic = asyncio.gather(*(server.send_traffic() for server in servers))
    while not traffic.done():
        await asyncio.wait([traffic], timeout=3)
        causes, alerts = await asyncio.to_thread(lambda: (_causes(daemon), daemon.alerts()))
        for server in servers:
            server.note(causes, alerts)
    await traffic


def _causes(daemon):
    lines = (line for line in daemon.get("/metrics")[1].splitlines() if line.startswith("headroom_growth_"))
    families = text_string_to_metric_families("\n".join(lines))
    return [sample.labels for family in families for sample in family.samples]
