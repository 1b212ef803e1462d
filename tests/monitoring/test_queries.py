"""The dashboard and the alerts speak of the metrics that the processes really export."""

import json
import re
from collections import defaultdict

import pytest
import yaml

from e2e.cluster.site import REPOSITORY
from e2e.reference import metric_families
from tests.monitoring.test_alerts import RULES, run_promtool

DASHBOARD = json.loads((REPOSITORY / "config/chart/files/dashboard.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
FROM_PROMETHEUS = {"job", "instance"}
SUFFIXES = {"counter": ["_total"], "gauge": [""], "histogram": ["_bucket", "_count", "_sum"]}


@pytest.fixture(scope="module")
def exported():
    """For each name of a series, its labels, each with the values that it has from the start."""
    found = defaultdict(dict, up={})
    found |= {
        f"apiserver_admission_webhook_{each}_count": {"name": set()} for each in ("fail_open", "rejection")
    }
    for family, labels in metric_families():
        for suffix in SUFFIXES[family.type]:
            for label in (*labels, *["le"] * (suffix == "_bucket")):
                found[family.name + suffix][label] = {each.labels.get(label) for each in family.samples}
            found.setdefault(family.name + suffix, {})
    return dict(found)


def mistakes(query, legend, exported):
    """A name is a metric's unless it is a keyword, is followed by a bracket, or is among labels."""
    groupings = re.findall(r"\bby \(([^)]*)\)", query)
    bare = re.sub(r"\bby \([^)]*\)|\[[^]]*\]|\b(and|or|unless)\b", "", query)
    known = set(FROM_PROMETHEUS)
    for name, matchers in re.findall(r"\b([a-z]\w*)\b(?!\s*\()(?:{([^}]*)})?", bare):
        if name not in exported:
            yield f"no metric {name}"
            continue
        labels = exported[name] | {"job": {"muster-controller", "muster-webhooks"}}
        known |= labels.keys()
        for label, values in re.findall(r'(\w+)=~?"([^"]*)"', matchers):
            if label not in labels or (labels[label] and not labels[label] >= set(values.split("|"))):
                yield f"no {label}={values} on {name}"
    used = re.findall(r"\w+", " ".join(groupings)) + re.findall(r"{{ ?(?:\$labels\.)?(\w+) ?}}", legend)
    yield from (f"no label {label}" for label in used if label not in known)


def test_queries_use_only_metrics_and_labels_that_are_exported(exported):
    queries = [(target["expr"], target.get("legendFormat", "")) for target in TARGETS]
    queries += [(rule["expr"], rule["annotations"]["summary"]) for rule in RULES.values()]
    assert {
        query: found for query, legend in queries if (found := [*mistakes(query, legend, exported)])
    } == {}

    misspelt = 'sum by (klass) (rate(muster_evictions_total{cause="preempt"}[5m])) / muster_plans'
    assert list(mistakes(misspelt, "{{verdict}}", exported)) == [
        "no cause=preempt on muster_evictions_total",
        "no metric muster_plans",
        "no label klass",
        "no label verdict",
    ]


def test_promtool_parses_every_query_of_the_dashboard(tmp_path):
    queries = [re.sub(r"\$__(rate_interval|range)", "5m", target["expr"]) for target in TARGETS]
    rules = [{"record": f"query:{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": rules}]}))
    assert f"{len(TARGETS)} rules found" in run_promtool("check", "rules", tmp_path / "rules.yaml")
