"""Count what the daemon does, for Prometheus, summed over its processes.

Each process writes to its own memory-mapped files in one folder, and a scrape adds them up. Until `start`
is called every function here does nothing, so commands neither import prometheus_client nor leave files.
Label values must come from small fixed sets, never from mail.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

SCAN_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5)


class Reading(NamedTuple):
    """A gauge that is measured when it is asked for. `values` is a number, or one for each `label` value."""

    name: str
    help: str
    values: float | dict[str, float]
    label: str = ""


class _Instruments:
    def __init__(self, folder: Path) -> None:
        from prometheus_client import Counter, Gauge, Histogram, values

        self.folder = str(folder)
        # The library chooses its storage on import; choosing again makes the order of imports irrelevant.
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = self.folder
        values.ValueClass = values.get_value_class()  # type: ignore[no-untyped-call]
        scans = Histogram(
            "nbfilter_scan_seconds",
            "Time taken to judge a message; its count is the number of verdicts.",
            ["via", "action"],
            buckets=SCAN_BUCKETS,
            registry=None,
        )
        self.scans = cache(scans.labels)  # labels() costs more than the observation
        self.reports = Counter(
            "nbfilter_reports",
            "Messages reported as spam or ham.",
            ["via", "label", "outcome"],
            registry=None,
        )
        self.upstream_errors = Counter(
            "nbfilter_upstream_errors", "Failures to talk to the next mail server.", ["kind"], registry=None
        )
        self.upstream_failed = Gauge(
            "nbfilter_upstream_last_error_timestamp_seconds",
            "When talking to the next mail server last failed; 0 if it never has.",
            multiprocess_mode="max",
            registry=None,
        )
        self.deaths = Counter("nbfilter_worker_deaths", "Processes that ended unasked.", registry=None)
        self.lag = Gauge(
            "nbfilter_replica_lag_seconds",
            "How far the slowest process's copy of the model is behind Redis.",
            multiprocess_mode="livemax",
            registry=None,
        )


_instruments: _Instruments | None = None


def start(folder: Path) -> None:
    """Begin counting into `folder`, which all processes of one daemon share. Safe before or after a fork."""
    global _instruments
    folder.mkdir(parents=True, exist_ok=True)
    _instruments = _Instruments(folder)


def scanned(via: str, action: str, seconds: float) -> None:
    if _instruments:
        _instruments.scans(via, action).observe(seconds)


def reported(via: str, label: str, outcome: str) -> None:
    if _instruments:
        _instruments.reports.labels(via, label, outcome).inc()


def upstream_error(kind: str) -> None:
    if _instruments:
        _instruments.upstream_errors.labels(kind).inc()
        _instruments.upstream_failed.set(time.time())


def replica_lag(seconds: float) -> None:
    if _instruments:
        _instruments.lag.set(seconds)


def worker_died(pid: int) -> None:
    """Count the death and drop the process's gauges. Its counters stay in the sums, which must not fall."""
    if _instruments:
        from prometheus_client.multiprocess import mark_process_dead

        _instruments.deaths.inc()
        mark_process_dead(pid, _instruments.folder)  # type: ignore[no-untyped-call]


def totals() -> defaultdict[str, float]:
    """Each metric by name, summed over its labels and all processes."""
    from prometheus_client.parser import text_string_to_metric_families

    sums: defaultdict[str, float] = defaultdict(float)
    for family in text_string_to_metric_families(exposition().decode()):
        for sample in family.samples:
            sums[sample.name] += sample.value
    return sums


def exposition(readings: Iterable[Reading] = ()) -> bytes:
    """Every process's counts and the given readings, in Prometheus's text format."""
    from prometheus_client import CollectorRegistry, generate_latest
    from prometheus_client.core import GaugeMetricFamily
    from prometheus_client.multiprocess import MultiProcessCollector
    from prometheus_client.registry import Collector

    class Readings(Collector):
        def collect(self) -> Iterable[GaugeMetricFamily]:
            for name, text, values, label in readings:
                family = GaugeMetricFamily(name, text, labels=[label] if label else [])
                for key, value in values.items() if isinstance(values, dict) else [("", values)]:
                    family.add_metric([key] if label else [], value)
                yield family

    registry = CollectorRegistry()
    registry.register(Readings())
    if _instruments:
        MultiProcessCollector(registry, _instruments.folder)  # type: ignore[no-untyped-call]
    return generate_latest(registry)
