"""Plays simulated usage through the pool analysis and the alert state, as the daemon would."""

from headroom.alerts.state import AlertState
from headroom.analysis.pools import PoolAnalysis
from headroom.config.thresholds import Thresholds
from headroom.core.pools import HOST_MEMORY, Pool
from headroom.core.snapshot import Snapshot
from headroom.core.units import GIB

EPOCH = 1.7e9


class Watch:
    """Usage is a share of capacity, and time counts from zero."""

    def __init__(self, pool=HOST_MEMORY, capacity=16 * GIB, **thresholds):
        self.pool, self.capacity = pool, capacity
        self.analysis, self.alerts = PoolAnalysis(Thresholds(**thresholds)), AlertState()
        self.now, self.outlook, self.findings, self.fired = 0.0, None, [], []

    def sample(self, now, share, will_fit=False, reserved=0.0, **more):
        used = int(min(max(share, 0), 1 - reserved) * self.capacity)
        pool = Pool(self.pool, self.capacity, used, int(self.capacity * (1 - reserved)) - used)
        self.now, self.snapshot = now, Snapshot(EPOCH + now, {self.pool: pool}, **more)
        self.outlook = self.analysis.update(self.snapshot)[self.pool]
        self.findings = self.analysis.findings(self.snapshot, will_fit=[self.pool] if will_fit else [])
        self.fired += [e for e in self.alerts.update(self.snapshot, self.findings) if e.end is None]

    def play(self, usage, until, every=1.0, fast=None, **more):
        """Sample `usage(time)`; every `fast` seconds while the pool is falling fast."""
        while True:
            now = 0.0
            if self.outlook:
                now = self.now + (fast if fast and self.outlook.falling_fast else every)
            if now > until:
                return self
            self.sample(now, usage(now), **more)

    @property
    def pages(self):
        return [episode for episode in self.fired if episode.finding.alert.severity == "critical"]

    @property
    def names(self):
        return [episode.finding.alert.name for episode in self.fired]

    @property
    def firing(self):
        return [episode.finding.alert.name for episode in self.alerts.firing()]


def ramp(start, seconds, base, top):
    return lambda now: base + (top - base) * min(1, max(0, now - start) / seconds)


def shards(start, period, busy, size, base=0.0, count=5):
    """Each takes `busy` seconds of its period to copy."""

    def usage(now):
        done, into = divmod(max(0, now - start), period)
        return base + size * min(count, done + min(1, into / busy))

    return usage


def noisy(usage, rng, deviation):
    return lambda now: usage(now) + rng.gauss(0, deviation)


def time_of_exhaustion(usage, step):
    now = 0
    while usage(now) < 1:
        now += step
    return now
