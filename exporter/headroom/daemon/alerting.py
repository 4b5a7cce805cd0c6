"""Takes each sample's findings through muting to the receivers, and keeps them across restarts."""

from collections.abc import Iterable

from headroom.alerts.muting import Muting
from headroom.alerts.state import AlertState, Episode
from headroom.config.schema import Config
from headroom.core.findings import Finding
from headroom.core.snapshot import Snapshot
from headroom.notify.dispatcher import AlertDispatcher
from headroom.storage.alerts import AlertStore


class Alerting:
    """The daemon's alerts: their state, their receivers and their file."""

    def __init__(self, config: Config) -> None:
        """Raise InputError on a `mute` entry, a URL or a secret that cannot be used."""
        self.state = AlertState()
        self._config = config
        self._muting = Muting(config.mute)
        self.dispatcher = AlertDispatcher(config.delivery, config.identity)
        self._store = AlertStore(config.state_dir) if config.state_dir else None
        self._listening_url: str | None = None
        self._time = self._wall_offset = 0.0  # Of the latest sample.

    def start(self, listening_url: str | None, now: float) -> None:
        """Carry on with what the previous run had open."""
        self._listening_url, self._time = listening_url, now
        self.dispatcher.link_to(listening_url)
        if self._store:
            announcements, as_of = self._store.load()
            self.state.restore((Episode(a.finding, a.start) for a in announcements if a.end is None), now)
            self.dispatcher.resume(announcements, as_of, now)

    def update(self, snapshot: Snapshot, findings: Iterable[Finding], wall_offset: float) -> list[Episode]:
        """Send and store what has changed, and return the episodes that began or ended."""
        self._time, self._wall_offset = snapshot.time, wall_offset
        changes = self.state.update(snapshot, findings, self._muting.covers)
        self.dispatcher.publish(changes, self.state.firing(), wall_offset)
        if self._store:
            self._store.save_if_due(self.dispatcher.announcements(), snapshot.time, wall_offset)
        return changes

    def reconfigure(self, config: Config) -> None:
        """Take new settings, or raise InputError and change nothing."""
        muting = Muting(config.mute)
        if (config.delivery, config.identity) != (self._config.delivery, self._config.identity):
            successor = AlertDispatcher(config.delivery, config.identity)
            successor.link_to(self._listening_url)
            successor.resume(self.dispatcher.announcements(), self._time, self._time)
            self.dispatcher.retire()
            self.dispatcher = successor
        self._config, self._muting = config, muting

    def close(self) -> None:
        """Send what is waiting, then store who has been told."""
        self.dispatcher.close()
        if self._store:
            self._store.save(self.dispatcher.announcements(), self._time, self._wall_offset)
            self._store.close()
