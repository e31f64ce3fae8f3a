import subprocess
import sys

from prometheus_client.parser import text_string_to_metric_families

# Counting is switched on for a whole process, so each case runs in its own.
TWO_WORKERS = """
import os, sys
from pathlib import Path
from nbfilter.telemetry import metrics

metrics.start(Path(sys.argv[1]))
pids = []
for lag in 40, 3:
    if (pid := os.fork()) == 0:
        metrics.scanned("proxy", "tag", 0.002)
        metrics.reported("imap", "spam", "learned")
        metrics.upstream_error("connect")
        metrics.replica_lag(lag)
        os._exit(0)
    os.waitpid(pid, 0)
    pids.append(pid)
metrics.worker_died(pids[0])
sys.stdout.buffer.write(metrics.exposition([metrics.Reading("examples", "Help.", {"ham": 7}, "label")]))
"""

NOT_STARTED = """
import sys
from nbfilter.telemetry import metrics

metrics.scanned("proxy", "tag", 0.002)
metrics.worker_died(1)
print("prometheus_client" in sys.modules)
"""


def run(script, *arguments):
    return subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)


def test_counts_are_summed_over_workers_and_outlive_them(tmp_path):
    families = text_string_to_metric_families(run(TWO_WORKERS, tmp_path))
    samples = {s.name: s.value for family in families for s in family.samples}
    assert samples["nbfilter_scan_seconds_count"] == 2
    assert samples["nbfilter_reports_total"] == 2
    assert samples["nbfilter_upstream_errors_total"] == 2
    assert samples["nbfilter_worker_deaths_total"] == 1
    assert samples["nbfilter_replica_lag_seconds"] == 3  # the dead worker's 40 is gone
    assert samples["examples"] == 7


def test_commands_do_not_pay_for_the_library():
    assert run(NOT_STARTED) == "False\n"
