"""The alert rules, run by promtool. Each alert has series that must fire it, and close ones that must not."""

import re
import subprocess
from typing import NamedTuple

import pytest
import yaml

from e2e.cluster.promtool import promtool
from e2e.cluster.site import REPOSITORY

RULES_FILE = REPOSITORY / "config/chart/files/alerts.yaml"
RULES = {rule["alert"]: rule for g in yaml.safe_load(RULES_FILE.read_text())["groups"] for rule in g["rules"]}
LEADER = 'muster_leader{job="muster-controller", instance="%s"}'
WEBHOOK_UP = 'up{job="muster-webhooks", instance="%s"}'
SKIPPED = 'apiserver_admission_webhook_fail_open_count{name="%s"}'
REFUSED = 'apiserver_admission_webhook_rejection_count{name="opted-in.muster.dev", error_type="%s"}'
REQUESTS = "muster_webhook_request_duration_seconds"
WRITES = 'muster_api_writes_total{kind="%s", result="%s"}'
EVICTIONS = 'muster_evictions_total{class="%s", cause="%s"}'
PLANS = 'muster_plans_total{verdict="%s"}'
EXPIRY = 'muster_webhook_certificate_expiry_timestamp_seconds{instance="%s"}'
PARKED = 'muster_parked_workloads{cluster_queue="%s", reason="%s"}'
ONE_AT_35 = "0x34 1x5"
DAY = 86400


class Case(NamedTuple):
    """Series have a sample a minute, in promtool's notation, and are judged at minute 40."""

    firing: dict
    quiet: dict
    """What differs from `firing`."""
    labels: dict | None = None


CASES = {
    "MusterNoLeader": Case({LEADER % "a": "1x35 0x4", LEADER % "b": "0x40"}, {LEADER % "b": "0x36 1x3"}),
    "MusterWebhookDown": Case(
        {WEBHOOK_UP % "a": "0x40", WEBHOOK_UP % "b": "1x35 stale"}, {WEBHOOK_UP % "b": "1x40"}
    ),
    "MusterWebhookCallsFailing": Case(
        {REFUSED % "calling_webhook_error": "0+1x40", SKIPPED % "other.example.com": "0+1x40"},
        {
            SKIPPED % "opted-in.muster.dev": ONE_AT_35,
            REFUSED % "calling_webhook_error": "0x40",
            REFUSED % "no_error": "0+1x40",
        },
    ),
    "MusterReplicaDown": Case(
        {WEBHOOK_UP % "a": "1x25 0x14", 'up{job="other"}': "0x40"},
        {WEBHOOK_UP % "a": "1x35 0x4"},
        {"job": "muster-webhooks", "instance": "a"},
    ),
    "MusterLeaderFlapping": Case(
        {"muster_leader_changes_total": "1x30 1+1x9"}, {"muster_leader_changes_total": "1x30 2x9"}
    ),
    "MusterCacheStale": Case(
        {'muster_cache_synced{instance="a", kind="Pod"}': "1x30 0x9"},
        {'muster_cache_synced{instance="a", kind="Pod"}': "1x37 0x2"},
        {"instance": "a", "kind": "Pod"},
    ),
    "MusterWritesFailing": Case(
        {WRITES % ("Pod", "error"): "0+5x40", WRITES % ("Pod", "ok"): "0+10x40"},
        {WRITES % ("Pod", "error"): "0+1x40", WRITES % ("Pod", "conflict"): "0+20x40"},
        {"kind": "Pod"},
    ),
    "MusterInternalErrors": Case(
        {'muster_workload_outcomes_total{outcome="failed"}': ONE_AT_35},
        {'muster_workload_outcomes_total{outcome="failed"}': "0x10 1x29"},
    ),
    "MusterWebhookErrors": Case(
        {REQUESTS + '_count{result="error"}': "0+10x40", REQUESTS + '_count{result="patched"}': "0+90x40"},
        {REQUESTS + '_count{result="error"}': "0+1x40"},
    ),
    "MusterWebhookSlow": Case(
        {
            REQUESTS + f'_bucket{{le="{le}"}}': f"0+{n}x40"
            for le, n in (("0.5", 90), ("1", 100), ("+Inf", 100))
        },
        {REQUESTS + '_bucket{le="0.5"}': "0+100x40"},
    ),
    "MusterCertificateExpiring": Case(
        {EXPIRY % "a": f"{6 * DAY}x40", EXPIRY % "b": f"{90 * DAY}x40"}, {EXPIRY % "a": f"{8 * DAY}x40"}
    ),
    "MusterServiceEvicted": Case(
        {EVICTIONS % ("service", "preempted"): ONE_AT_35, EVICTIONS % ("batch", "moved"): "0+1x40"},
        {EVICTIONS % ("service", "preempted"): "3x34 0x5"},  # a restart is no eviction
        {"cause": "preempted"},
    ),
    "MusterServiceWaiting": Case(
        {'muster_oldest_wait_seconds{class="service"}': "0x25 0+60x14"},
        {
            'muster_oldest_wait_seconds{class="service"}': "0x35 0+60x4",
            'muster_oldest_wait_seconds{class="batch"}': "0+60x40",
        },
    ),
    "MusterDriverWaiting": Case(
        {
            'muster_driver_wait_seconds{instance="leader"}': "0x30 0+60x9",
            'muster_driver_wait_seconds{instance="standby"}': "0x40",
        },
        {'muster_driver_wait_seconds{instance="leader"}': "0x30 0+60x8 0"},
    ),
    "MusterPodsStuckGated": Case({"muster_gated_pods": "4x40"}, {WRITES % ("Pod", "ok"): "0+1x40"}),
    "MusterPlansBreaking": Case(
        {EVICTIONS % ("batch", "broken_plan"): "0x30 0+1x9"},
        {EVICTIONS % ("batch", "broken_plan"): ONE_AT_35, EVICTIONS % ("batch", "kueue"): "0+1x40"},
    ),
    "MusterBacklog": Case({"muster_batch_backlog": "150x40"}, {"muster_batch_backlog": "0x35 900x4"}),
    "MusterSolverUndecided": Case(
        {PLANS % "Undecided": "0+3x40", PLANS % "Placed": "0+10x40"}, {PLANS % "NoFit": "0+30x40"}
    ),
    "MusterFragmented": Case(
        {
            "muster_fragmented_accelerators": "20x40",
            "muster_free_accelerators": "28x40",
            "muster_waiting_workloads": "1x40",
        },
        {"muster_waiting_workloads": "0x40"},
    ),
    "MusterParkedForRoom": Case(
        {PARKED % ("a", "room"): "2x40", PARKED % ("b", "quota"): "9x40"},
        {PARKED % ("a", "room"): "2x20 0 2x18"},
        {"cluster_queue": "a"},
    ),
    "MusterQueueBlocked": Case(
        {PARKED % ("a", "room"): "1x40", PARKED % ("a", "order"): "5x40", PARKED % ("b", "room"): "1x40"},
        {PARKED % ("a", "room"): "0x40", PARKED % ("a", "quota"): "1x40"},
        {"cluster_queue": "a"},
    ),
}


def run_promtool(*arguments):
    done = subprocess.run([promtool(), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def scenario(alert, series, expected):
    return {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "alert_rule_test": [{"eval_time": "40m", "alertname": alert, "exp_alerts": expected}],
    }


def test_promtool_accepts_the_rules():
    assert f"{len(RULES)} rules found" in run_promtool("check", "rules", RULES_FILE)


@pytest.mark.parametrize("alert", RULES)
def test_an_alert_fires_when_it_should_and_only_then(alert, tmp_path):
    case, rule = CASES[alert], RULES[alert]
    labels = case.labels or {}
    annotations = {
        key: re.sub(r"{{ \$labels\.(\w+) }}", lambda match: labels[match[1]], text)
        for key, text in rule["annotations"].items()
    }
    fired = {"exp_labels": labels | rule["labels"], "exp_annotations": annotations}
    tests = [scenario(alert, case.firing, [fired]), scenario(alert, case.firing | case.quiet, [])]
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": [str(RULES_FILE)], "tests": tests}))
    assert "SUCCESS" in run_promtool("test", "rules", tmp_path / "test.yaml")


def test_each_alert_has_a_runbook():
    assert re.findall(r"^### (\w+)$", (REPOSITORY / "docs/runbooks.md").read_text(), re.M) == list(RULES)
    for alert, rule in RULES.items():
        assert rule["annotations"]["runbook"] == f"docs/runbooks.md#{alert.lower()}"
