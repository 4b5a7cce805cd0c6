"""The loop: sample, assess, publish, wait."""

import logging
import queue
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress

import msgspec

from headroom import __version__
from headroom.analysis.assessment import Analysis
from headroom.analysis.failures.readiness import Verdict
from headroom.analysis.report import Report
from headroom.analysis.sizing.advice import PoolSize
from headroom.config.schema import Address, Config, parse_address
from headroom.core import allocator
from headroom.core.clock import Clock
from headroom.core.errors import InputError
from headroom.daemon.alerting import Alerting
from headroom.daemon.events import KubernetesEvents
from headroom.daemon.failure_reporter import FailureReporter
from headroom.daemon.log import log_alert, log_source_changes, start_logging
from headroom.daemon.summary import log_summary
from headroom.daemon.systemd import SystemdNotifier
from headroom.sources.base import Source
from headroom.sources.discover import DaemonSources
from headroom.sources.sampler import Sampler
from headroom.storage.forecast_keeper import HistoryKeeper
from headroom.web.page.charts import ChartFeed
from headroom.web.routes import Routes
from headroom.web.server import WebServer

FAST_INTERVAL_SECONDS = 0.25
STALE_AFTER_SECONDS = 15.0  # Beyond the interval.
RELEASE_MEMORY_SECONDS = 10.0

log = logging.getLogger(__name__)


class Daemon:
    """Samples on a timer, evaluates alerts, sends notifications and serves the latest report."""

    def __init__(
        self, config: Config, extra_sources: Iterable[Source] = (), notifier: SystemdNotifier | None = None
    ) -> None:
        allocator.use_one_arena()  # Before any thread starts.
        self.address: Address | None = None  # Set once it has a sample and answers.
        self._config = config
        self._notifier = notifier
        self._log_handler = start_logging(config.log)
        self._alerts = Alerting(config)
        self._events = KubernetesEvents()
        self._clock = Clock()
        self._sources, self._extra_sources = DaemonSources(), list(extra_sources)
        self._sampler = Sampler([*self._sources.for_config(config), *self._extra_sources], self._clock)
        self._analysis = Analysis(config)
        self._charts = ChartFeed(lambda pool: self._analysis.pools.history(pool), config.interval)
        self._failures = FailureReporter(config.failures, config.state_dir)
        self._history = HistoryKeeper(config.state_dir, self._analysis, self._clock.now())
        self._report: Report | None = None
        self._step_started = self._summarised_at = self._memory_released_at = 0.0
        self._last_error = ""
        self._reload_failed = False
        # None to stop, or a way to load new settings. Unlike an Event, it is safe in a signal handler.
        self._requests: queue.SimpleQueue[Callable[[], Config] | None] = queue.SimpleQueue()

    def run(self, *, require_port: bool = True) -> None:
        """Watch until `stop`. A port in use raises InputError or, without `require_port`, is only logged."""
        with ExitStack() as cleanup:
            cleanup.callback(self._log_handler.flush)
            server = self._listen(require_port)
            cleanup.callback(self._sampler.close)
            self._history.restore()
            cleanup.callback(self._history.close)
            cleanup.callback(self._failures.close)
            self._alerts.start(server.url if server else None, self._clock.now())
            cleanup.callback(self._alerts.close)
            self._events.configure(self._config)
            cleanup.callback(self._events.close)
            self._step()
            if server:
                server.start()
                cleanup.callback(server.close)
                self.address = server.address
                log.info("version %s is listening on %s", __version__, server.url)
            self._notify_systemd("watching")
            while self._wait_for_next_sample():
                self._step_logging_errors()
            # What stopped the daemon may have come with a failure that only one more look can explain.
            self._step_logging_errors(final=True)

    def stop(self) -> None:
        """Make `run` return after one last sample. Safe from any thread, or from a signal handler."""
        self._requests.put(None)

    def reload(self, load: Callable[[], Config]) -> None:
        """Switch to what `load` returns, or keep the settings if it raises InputError. As safe as `stop`."""
        self._requests.put(load)

    def latest(self) -> Report:
        assert self._report is not None, "no sample has been taken yet"
        return self._report

    def final_sizes(self) -> tuple[PoolSize, ...]:
        """What to set, from all that was seen. For when `run` has returned."""
        return self._analysis.size_now(self.latest().snapshot)

    def readiness(self) -> tuple[Verdict, float]:
        """The verdict on the server, and the time to judge it at. Safe from any thread."""
        return self._failures.view.readiness, self._clock.now()

    def _listen(self, required: bool) -> WebServer | None:
        routes = Routes(
            self.latest,
            self._health_problem,
            self._clock.now,
            self._charts.respond,
            self._config.identity.node,
        )
        try:
            return WebServer(parse_address(self._config.listen), routes.respond, self._config.web_config)
        except InputError as error:
            if required:
                raise
            log.warning("carrying on without metrics: %s", error)
            return None

    def _wait_for_next_sample(self) -> bool:
        interval: float = self._config.interval
        if any(outlook.falling_fast for outlook in self.latest().assessment.outlooks.values()):
            interval = min(interval, FAST_INTERVAL_SECONDS)
        # Never less than a fifth, so that slow samples cannot take a whole core.
        timeout = max(interval / 5, self._step_started + interval - self._clock.now())
        with suppress(queue.Empty):
            if (load := self._requests.get(timeout=timeout)) is None:
                return False
            self._reconfigure(load)
        return True

    def _reconfigure(self, load: Callable[[], Config]) -> None:
        old = self._config
        try:
            new = load()
            self._alerts.reconfigure(new)
        except InputError as error:
            self._reload_failed = True
            log.error("keeping the earlier settings: %s", error)
            self._notify_systemd(f"watching, with the earlier settings: {error}")
            return
        self._config, self._reload_failed = _reloadable(old, new), False
        start_logging(new.log)
        self._sampler.replace([*self._sources.for_config(new), *self._extra_sources])
        self._analysis.reconfigure(new)
        self._events.configure(new)
        log.info("the settings are reloaded")
        self._notify_systemd("watching")

    def _notify_systemd(self, status: str) -> None:
        if self._notifier:
            self._notifier.ready(status, self._config.interval)

    def _step_logging_errors(self, final: bool = False) -> None:
        """Take a sample, and log any error. If errors last, `/healthz` and the watchdog fail."""
        try:
            self._step(final)
            self._last_error = ""
        except Exception as error:
            if repr(error) != self._last_error:
                log.exception("a sample failed")
            self._last_error = repr(error)

    def _step(self, final: bool = False) -> None:
        self._step_started = self._clock.now()
        if self._report and (problem := self._health_problem()) and not self._last_error:
            log.warning("headroom was held up: %s", problem)
        if step := self._clock.follow_wall_clock():
            log.warning("the wall clock stepped by %+.0f s; forecasts are not affected", step)
        wall_offset = self._clock.wall_offset
        snapshot = self._sampler.sample(everything=final)
        log_source_changes(self._report.snapshot if self._report else None, snapshot)
        assessment = self._analysis.assess(snapshot)
        failed = self._failures.update(
            snapshot,
            needs=assessment.needs,
            shortages=assessment.shortages,
            growth=assessment.recent_growth,
            final=final,
            wall_offset=wall_offset,
        )
        changes = self._alerts.update(snapshot, [*assessment.findings, *failed], wall_offset)
        self._report = Report(
            snapshot,
            assessment,
            tuple(self._alerts.state.firing()),
            failures=self._failures.view,
            wall_offset=wall_offset,
            deliveries=self._alerts.dispatcher.tallies() + self._events.tallies(),
            muted=tuple(self._alerts.state.muted()),
            pushed_host=self._alerts.dispatcher.pushed_host,
            clock_steps=self._clock.steps,
            log_drops=self._log_handler.dropped,
            log_blocked=self._log_handler.is_blocked,
            reload_failed=self._reload_failed,
            started_at=self._report.started_at if self._report else snapshot.time,
            samples=self._report.samples + 1 if self._report else 1,
        )
        for episode in changes:
            log_alert(episode)
        self._after_publishing(self._report)

    def _after_publishing(self, report: Report) -> None:
        now, every = report.snapshot.time, self._config.log.summary_interval
        if every and now - self._summarised_at >= every:
            self._summarised_at = now
            log_summary(report)
        self._events.publish(report)
        self._charts.update(report)
        self._history.save_if_due(now)
        if now - self._memory_released_at >= RELEASE_MEMORY_SECONDS:
            self._memory_released_at = now
            allocator.release_free_memory()
        if self._notifier:
            self._notifier.alive()

    def _health_problem(self) -> str | None:
        age = self._clock.now() - self.latest().snapshot.time
        stale = age > self._config.interval + STALE_AFTER_SECONDS
        return f"the last sample is {age:.0f} s old" if stale else None


def _reloadable(old: Config, new: Config) -> Config:
    """Return `new`, with the old values of the settings that only a restart can change."""
    kept = {"listen": old.listen, "web_config": old.web_config, "state_dir": old.state_dir}
    kept_failures = {"readiness": old.failures.readiness, "termination_log": old.failures.termination_log}
    waiting = [key for key, value in kept.items() if getattr(new, key) != value]
    waiting += [
        f"failures.{key}" for key, value in kept_failures.items() if getattr(new.failures, key) != value
    ]
    if waiting:
        log.warning("restart headroom to change %s", ", ".join(waiting))
    return msgspec.structs.replace(
        new, **kept, failures=msgspec.structs.replace(new.failures, **kept_failures)
    )
