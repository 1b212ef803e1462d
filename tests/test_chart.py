"""What the chart renders, and the workflow. e2e/test_helm.py installs the chart."""

import json
import re
import subprocess
import tomllib

import pytest
import yaml

from e2e.cluster.api import load_yaml, read_yaml
from e2e.cluster.chart import CHART, helm, render
from e2e.cluster.muster import INSTALL
from e2e.cluster.programs import conda_program
from e2e.cluster.site import REPOSITORY
from e2e.cluster.steps import SetupError
from muster.cli.main import main as muster
from muster_webhooks.main import main as muster_webhooks

OPTIONS = [
    "shadow",
    "certManager.enabled",
    "monitoring.podMonitors",
    "monitoring.rules",
    "monitoring.dashboard",
]


@pytest.fixture(scope="module")
def everything():
    flags = [f"--set={option}=true" for option in OPTIONS] + ["--set=monitoring.labels.release=prometheus"]
    return load_yaml(render(*flags, namespace="elsewhere"))


def of_kind(objects, kind):
    return [obj for obj in objects if obj["kind"] == kind]


def containers(objects):
    return [each["spec"]["template"]["spec"]["containers"][0] for each in of_kind(objects, "Deployment")]


def test_the_chart_passes_helms_lint_and_has_the_programs_version():
    helm("lint", "--strict", CHART)
    version = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    assert {each["image"] for each in containers(read_yaml(INSTALL))} == {f"muster:{version}"}


def test_no_role_has_a_wildcard_or_reaches_any_secret_but_the_webhooks_own(everything):
    def rules(objects):
        return [(obj["kind"], rule) for obj in objects for rule in obj.get("rules", [])]

    shipped = rules(read_yaml(INSTALL))
    granted = {word for _, rule in shipped for words in rule.values() for word in words}
    assert "workloads/status" in granted and not any("*" in word for word in granted)
    secrets = [(kind, rule["resourceNames"]) for kind, rule in shipped if "secrets" in rule["resources"]]
    assert secrets == [("Role", ["muster-webhooks-tls"])]
    with_cert_manager = {word for _, rule in rules(everything) for word in rule["resources"]}
    assert not with_cert_manager & {"secrets", "mutatingwebhookconfigurations"}


def test_both_parts_are_told_of_kueues_config_map_and_may_read_no_other():
    objects = load_yaml(render("--set=kueueConfig=batch/settings", "--set-json=sparkNamespaces=[]"))
    assert all("--kueue-config=batch/settings" in container["args"] for container in containers(objects))
    rules = [rule for obj in objects for rule in obj.get("rules", []) if "configmaps" in rule["resources"]]
    assert [(rule["resourceNames"], rule["verbs"]) for rule in rules] == [(["settings"], ["get"])] * 2


def test_sparks_settings_may_only_be_got_by_name_and_only_where_the_values_say():
    def grants(objects):
        return [
            (obj["kind"], obj["metadata"]["name"], obj["metadata"].get("namespace"), rule["verbs"])
            for obj in objects
            for rule in obj.get("rules", [])
            if "configmaps" in rule["resources"] and "resourceNames" not in rule
        ]

    assert grants(read_yaml(INSTALL)) == [("ClusterRole", "muster-controller", None, ["get"])]
    narrowed = load_yaml(render("--set=sparkNamespaces={a,b}"))
    assert grants(narrowed) == [("Role", "muster-spark-settings", name, ["get"]) for name in "ab"]
    bound = [
        (obj["metadata"]["namespace"], *(subject["name"] for subject in obj["subjects"]))
        for obj in of_kind(narrowed, "RoleBinding")
        if obj["roleRef"]["name"] == "muster-spark-settings"
    ]
    assert bound == [("a", "muster-controller"), ("b", "muster-controller")]


def test_only_an_opted_in_namespace_waits_for_parking_and_none_in_shadow_mode(everything):
    def failing_closed(objects):
        entries = of_kind(objects, "MutatingWebhookConfiguration")[0]["webhooks"]
        parking = [entry for entry in entries if entry["name"].startswith("parking")]
        assert len(parking) == 3
        return [entry for entry in parking if entry["failurePolicy"] == "Fail"]

    [entry] = failing_closed(read_yaml(INSTALL))
    assert [tuple(rule.values()) for rule in entry["namespaceSelector"]["matchExpressions"]] == [
        ("muster.dev/enabled", "In", ["true"]),
        ("kubernetes.io/metadata.name", "NotIn", ["muster-system"]),
    ]
    assert failing_closed(everything) == []


def test_each_part_has_two_confined_replicas_and_a_budget():
    objects = read_yaml(INSTALL)
    deployments = [each["spec"] for each in of_kind(objects, "Deployment")]
    assert [each["replicas"] for each in deployments] == [2, 2]
    budgets = [each["spec"]["selector"] for each in of_kind(objects, "PodDisruptionBudget")]
    assert budgets == [each["selector"] for each in deployments]
    for container in containers(objects):
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert (
            container["readinessProbe"] and container["livenessProbe"] and container["resources"]["requests"]
        )
        assert [each["name"] for each in container["env"]] == ["POD_NAME", "POD_NAMESPACE"]


def test_the_pods_name_no_user_and_the_image_names_one_by_number():
    """OpenShift refuses a pod that chooses its own, and a kubelet cannot check a name for runAsNonRoot."""
    assert not re.search("runAsUser|runAsGroup|fsGroup", INSTALL.read_text())
    assert re.search(r"^USER [1-9]\d*:", (REPOSITORY / "Dockerfile").read_text(), re.MULTILINE)


def test_the_priority_class_is_made_only_for_pods_that_name_it():
    def classes(*parts):
        objects = load_yaml(render(*(f"--set={part}.priorityClassName=own" for part in parts)))
        return {each["metadata"]["name"] for each in of_kind(objects, "PriorityClass")}

    assert classes("controller") - classes("controller", "webhooks") == {"muster"}


def test_on_the_hosts_network_the_webhook_claims_the_port_that_it_listens_on():
    objects = load_yaml(render("--set=webhooks.hostNetwork=true,webhooks.port=9555"))
    controller, webhooks = (each["spec"]["template"]["spec"] for each in of_kind(objects, "Deployment"))
    (container,) = webhooks["containers"]
    assert "hostNetwork" not in controller and webhooks["dnsPolicy"] == "ClusterFirstWithHostNet"
    assert container["ports"] == [{"name": "https", "containerPort": 9555, "hostPort": 9555}]
    assert "--listen=:9555" in container["args"]


def test_everything_is_labelled_and_follows_the_releases_namespace(everything):
    assert {obj["metadata"]["labels"]["app.kubernetes.io/name"] for obj in everything} == {"muster"}
    installed = [obj for obj in everything if obj["kind"] not in ("PrometheusRule", "ConfigMap")]
    assert "muster-system" not in json.dumps(installed)
    with pytest.raises(SetupError, match="for placeholder pods alone"):
        render(namespace="muster-placeholders")


def test_the_commands_understand_the_charts_arguments(everything, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    missing = tmp_path / "missing"
    for container in containers(everything):
        program, *arguments = container["command"] + container["args"]
        assert "--shadow" in arguments
        arguments = [each.replace("/etc/muster/tls", str(missing)) for each in arguments]
        main = {"muster": muster, "muster-webhooks": muster_webhooks}[program]
        assert main([*arguments, f"--kubeconfig={missing}"]) == 2
        assert str(missing) in capsys.readouterr().err  # it has got past its flags


def test_monitoring_ships_the_alerts_and_the_dashboard_as_they_are(everything):
    (rules,), (dashboard,) = of_kind(everything, "PrometheusRule"), of_kind(everything, "ConfigMap")
    assert rules["spec"] == yaml.safe_load((CHART / "files" / "alerts.yaml").read_text())
    assert json.loads(dashboard["data"]["muster.json"]) == json.loads(
        (CHART / "files" / "dashboard.json").read_text()
    )
    monitors = of_kind(everything, "PodMonitor")
    assert all(
        each["metadata"]["labels"]["release"] == "prometheus" for each in (rules, dashboard, *monitors)
    )
    for monitor, container in zip(monitors, containers(everything), strict=True):
        (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
        assert endpoint["port"] == container["ports"][0]["name"]
        assert endpoint["relabelings"][0]["replacement"] == f"muster-{container['name']}"


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("shadw=true", "shadw"),
        ("shadow=maybe", "shadow"),
        ("webhooks.replica=3", "replica"),
        ("controller.resources.request.cpu=1", "request"),
        ("controller.resources.limits.memroy=1Gi", "memroy"),
        ("kueueConfig=no-namespace", "kueueConfig"),
    ],
)
def test_a_typo_in_the_values_is_an_error(setting, named):
    with pytest.raises(SetupError, match=f"(?s)specifications of the schema.*{named}"):
        render(f"--set={setting}")


def test_the_workflows_pass_actionlint():
    workflows = sorted((REPOSITORY / ".github" / "workflows").iterdir())
    command = [conda_program("actionlint=1.7", "actionlint"), *workflows]
    done = subprocess.run(command, capture_output=True, text=True)
    assert workflows and done.returncode == 0, done.stdout + done.stderr
