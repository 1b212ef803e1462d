import json

import pytest
import yaml

from muster.cli.main import main
from tests.builders import deployment, job, local_queue, namespace, node
from tests.classify.manifests import custom, queue_policy, rule


@pytest.fixture
def run(tmp_path, capsys):
    def run(*objects, flags=("-o", "json")):
        (tmp_path / "in.yaml").write_text(yaml.safe_dump_all(objects))
        code = main(["classify", "-f", str(tmp_path / "in.yaml"), *flags])
        return code, *capsys.readouterr()

    return run


def test_each_workload_is_listed_with_its_queue(run):
    cron = custom("batch/v1", "CronJob", {"jobTemplate": {"spec": job("j")["spec"]}})
    policy = queue_policy(rule("jobs", {"classes": ["batch"]}), rule("web", {"groups": ["web"]}))
    objects = [
        node("n"),
        policy,
        job("j"),
        cron,
        deployment("d"),
        namespace("out"),
        job("o", namespace="out"),
    ]
    code, out, _ = run(*objects, flags=("-o", "json", "--as-group", "web"))
    assert code == 0
    assert [(row["kind"], row["name"], row["class"], row["queue"]) for row in json.loads(out)] == [
        ("Job", "j", "batch", "jobs"),
        ("CronJob", "w", "batch", "jobs"),
        ("Deployment", "d", "service", "web"),
        ("Job", "o", "batch", ""),
    ]


def test_a_missing_queue_is_shown_as_a_refusal(run):
    code, out, err = run(queue_policy(rule("jobs")), local_queue("other", "c"), job("j"), flags=())
    assert (code, out.splitlines()[1].split()[:7]) == (0, ["Job", "j", "batch", "none", "no", "no", "-"])
    assert "Job default/j: refused: it cannot be queued: rule default/r1 names the LocalQueue jobs" in err


def test_a_bad_policy_is_named_with_its_field(run):
    code, _, err = run(queue_policy(rule("Not A Name")), job("j"))
    assert code == 2
    assert "in.yaml: QueuePolicy default: spec.rules[0].set.localQueue" in err


@pytest.mark.parametrize("command", ["classify", "plan"])
def test_a_warning_sends_no_control_character_to_the_terminal(command, tmp_path, capsys):
    hostile = job("j\x1b[2J", labels={"muster.dev/class": "\x1b[31m"})
    (tmp_path / "in.yaml").write_text(yaml.safe_dump_all([node("n"), queue_policy(rule("jobs")), hostile]))
    main([command, "--validate=warn", "-f", str(tmp_path / "in.yaml")])
    out, err = capsys.readouterr()
    assert "muster.dev/class" in err and r"\x1b[31m" in err
    assert "\x1b" not in out + err
