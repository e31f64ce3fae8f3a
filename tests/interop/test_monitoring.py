"""The metrics and the alert rules, before Prometheus's own promtool."""

import re
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import samples
from tests.harness.daemon import Daemon
from tests.harness.servers import free_port, wait_until
from tests.web.client import Client

RULES = Path(__file__).parents[2] / "deploy/prometheus/alerts.yml"


def promtool(*arguments, input=None):
    done = subprocess.run(["promtool", *arguments], input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def total(text, name):
    families = text_string_to_metric_families(text)
    return sum(sample.value for family in families for sample in family.samples if sample.name == name)


@pytest.fixture(scope="module")
def scrape(tmp_path_factory):
    """From two workers that have seen mail, a report and an upstream failure."""
    with Daemon(tmp_path_factory.mktemp("metrics"), workers=2, web={}).train(20) as daemon:
        admin = Client(daemon).sign_in()
        for number in range(100, 120):
            assert daemon.send(samples.spam(number) if number % 2 else samples.ham(number))[0] == 250
        admin.submit("/", mark="ham", id=admin.find("example.net")[0])
        wait_until(lambda: total(admin.page("/metrics"), "nbfilter_scan_seconds_count") == 20)
        daemon.reload(proxy={"upstream": f"smtp://127.0.0.1:{free_port()}"})
        wait_until(lambda: daemon.send(samples.ham(0))[0] != 250)
        return admin.page("/metrics")


def test_promtool_accepts_the_metrics(scrape):
    promtool("check", "metrics", input=scrape)
    assert total(scrape, "nbfilter_reports_total") == 1
    assert total(scrape, "nbfilter_upstream_errors_total") >= 1
    assert 0 < total(scrape, "nbfilter_memory_used_bytes") < total(scrape, "nbfilter_memory_budget_bytes")


def test_the_rules_and_the_manual_name_only_metrics_that_exist(scrape):
    text = RULES.read_text() + (RULES.parents[2] / "docs/operating.md").read_text()
    names = set(re.findall(r"nbfilter_\w+", text))
    assert len(names) > 5
    assert [name for name in names if not re.search(rf"\b{name}\b", scrape)] == []


def test_each_alert_fires_for_its_fault_and_not_in_health():
    promtool("check", "rules", RULES)
    promtool("test", "rules", Path(__file__).with_name("alert_cases.yml"))
