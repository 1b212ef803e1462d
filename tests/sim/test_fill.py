"""`muster simulate fill`, and what the command does for both tests."""

import os
import pty
import sys

import pytest

from muster.cli.progress import progress_bar
from muster.sim.fill import draw
from muster.sim.inputs import Ask, Job, read_nodes
from muster.sim.shares import SharedGpus
from muster.sim.sharing import SHARING_MODELS, SharingModel
from muster.sim.site import Setup, Site
from tests.builders import node, taint
from tests.plan.harness import busy, cases
from tests.sim.runs import TRACE, by_policy, figures, racks, simulate

KINDS = [("small", 16, "104,2"), ("usual", 20, "96,8"), ("large", 4, "128,8")]
NODES = "\n".join(["name,cpu,gpu", *(f"{kind}{i},{size}" for kind, n, size in KINDS for i in range(n))])
PODS = "\n".join(["cpu,num_gpu", *["4,1", "11,1", "11,1", "18,1", "24,0"] * 8, "88,8", "120,8"])
ONE_GPU = "num_gpu\n1"


def test_the_draw_asks_for_exactly_the_clusters_gpus_and_follows_its_seed():
    pods = [Job(str(gpus), Ask(gpus)) for gpus in (0, 1, 8)]
    draws = [[pod.gpus for pod in draw(pods, 100, seed)] for seed in (1, 1, 2, 3)]
    assert [sum(gpus) for gpus in draws] == [100] * 4
    assert draws[0] == draws[1] != draws[2]


def test_muster_leaves_fewer_gpus_idle_than_any_model():
    runs = [by_policy("fill", NODES, PODS, "--seed", str(seed)) for seed in range(3)]
    for run in (run for found in runs for run in found.values()):
        assert run["idleGpus"] == sum(size["gpus"] * size["pods"] for size in run["refusedBySize"])
    idle = {policy: sum(found[policy]["idleGpus"] for found in runs) for policy in runs[0]}
    assert idle.pop("muster") < min(idle.values())


def test_a_gpu_behind_exhausted_cpu_is_idle_under_every_policy():
    found = by_policy("fill", "name,cpu,gpu\na,10,8", "cpu,num_gpu\n3,1")
    assert [(run["idleGpus"], run["pods"], run["refusedPods"]) for run in found.values()] == [(5, 8, 5)] * 4


@pytest.mark.parametrize("pods", ["num_gpu\n0.4", "num_gpu,gpu_milli\n1,400"])
def test_parts_share_a_gpu_unless_they_are_rounded_up(pods):
    """Two fit on each of two GPUs. The fifth finds enough in all, but not on one."""
    found = by_policy("fill", "name,gpu\na,1\nb,1", pods)
    assert {"muster", "best-fit", "fgd"} < found.keys()
    for run in found.values():
        assert (run["pods"], run["idleGpus"], run["refusedBySize"]) == (5, 0.4, [{"gpus": 0.4, "pods": 1}])
    rounded = figures("fill", "name,gpu\na,1\nb,1", pods, "--whole-gpus")
    assert (rounded["pods"], rounded["idleGpus"]) == (2, 0)


def test_fgd_keeps_a_rest_that_pods_can_use_where_best_fit_takes_the_tightest():
    small, half = (Job(str(share), Ask(1, share=share)) for share in (100, 500))
    chosen = {}
    for name in SHARING_MODELS:
        site = Site(Setup(*read_nodes("nodes.csv", b"name,gpu\na,2")))
        site.shared = SharedGpus(site.open_gpus)
        model = SharingModel(name, site, [small, half])
        for job in (half, small):
            site.start(job.name, job.ask, model.place(job), model.chosen)
        chosen[name] = site.shared.left.tolist()
    assert chosen == {"best-fit": [[400, 1000]], "fgd": [[500, 900]]}


def test_a_pod_gets_only_the_gpu_models_that_it_names():
    found = by_policy("fill", "name,gpu,model\na,1,T4\nb,2,A10\nc,4,P100", "num_gpu,gpu_spec\n1,T4|A10")
    assert {run["idleGpus"] for run in found.values()} == {4}


def test_a_dump_counts_only_the_gpus_that_jobs_could_get():
    nodes = [node("a", gpus=8, taints=[taint("nvidia.com/gpu")]), node("b", gpus=8, taints=[taint("broken")])]
    dump = [*nodes, busy("a", gpus=2), busy("a", gpus=1, name="web", workload_class="service")]
    assert figures("fill", None, ONE_GPU, objects=dump)["gpus"] == 5
    assert figures("fill", None, ONE_GPU, "--empty", objects=dump)["gpus"] == 7
    assert "11 GPUs are not counted" in simulate("fill", None, ONE_GPU, objects=dump).err


REFUSALS = {
    "no cluster": (None, ONE_GPU, "name the cluster"),
    "no GPUs": ("name,gpu\na,0", ONE_GPU, "no node has a free GPU"),
    "no demand": (NODES, "num_gpu\n0", "jobs.csv: no pod asks for a GPU"),
    "nodes without CPU": (racks(1), PODS, "asks for cpu, which no node states"),
    "an unknown level": (racks(1), "num_gpu,required_topology\n1,row", "row 2, column required_topology"),
    "a bad cell": ("name,gpu\na,x", ONE_GPU, "nodes.csv: row 2, column gpu: 'x' is not a number"),
}


@cases("nodes, pods, message", REFUSALS)
def test_bad_input_is_refused(nodes, pods, message):
    code, out, err = simulate("fill", nodes, pods)
    assert (code, out) == (2, "")
    assert message in err


@pytest.mark.parametrize("test", ["fill", "replay"])
def test_the_table_and_the_page_call_the_models_models(test, tmp_path):
    page = tmp_path / "page.html"
    jobs = f"{TRACE}\n<b>job,0,60,8"
    code, out, err = simulate(test, racks(2), jobs, "--policy", "all", "--html", str(page))
    assert (code, err) == (0, "")
    assert "least-free (model)" in out
    assert all(text in page.read_text() for text in ("least-free (model)", "&lt;b&gt;job", "r0n1", "<svg"))
    assert "<b>job" not in page.read_text()


def test_a_terminal_gets_a_progress_bar(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    with open(terminal, "w") as stream, open(screen, "rb"):
        monkeypatch.setattr(sys, "stderr", stream)
        with progress_bar("[red]muster") as progress:
            progress(1, 2)
        shown = b""
        while b"1/2" not in shown:
            shown += os.read(screen, 4096)
        assert b"[red]muster" in shown


@pytest.mark.parametrize("title", ["nvidia.com/gpu", "amd.com/gpu", "Accelerators"])
def test_other_titles_for_a_nodes_gpus_are_not_taken_for_eight(title):
    assert figures("fill", f"name,{title}\na,2", ONE_GPU)["gpus"] == 2


@pytest.mark.parametrize(
    ("nodes", "pods", "told"),
    [
        ("name,GPUs/node\na,2", ONE_GPU, "column GPUs/node"),
        ("name,nvidia.com/gpu.count\na,2", ONE_GPU, "has no column gpu"),
        ("name,cpu,gpu\na,4,2", "num_gpu,CPU/pod\n1,3", "column CPU/pod"),
        ("name,gpu\na,2", "num_gpu\n0\n4", "asks for 4, and the cluster has 2"),
    ],
)
def test_input_that_would_give_a_wrong_figure_is_refused(nodes, pods, told):
    code, _, err = simulate("fill", nodes, pods)
    assert code == 2
    assert told in err


def test_a_duration_without_seconds_is_told_its_format():
    assert "'1:30' is neither seconds nor H:MM:SS" in simulate("replay", racks(1), f"{TRACE}\na,0,1:30,1")[2]


def test_a_warning_escapes_the_files_name(tmp_path):
    trace = tmp_path / "\x1b[2J.csv"
    trace.write_text(f"{TRACE}\nhuge,0,5,99")
    _, out, err = simulate("replay", racks(1), None, "--trace", str(trace))
    assert r"\x1b[2J.csv: row 2" in err
    assert out.startswith("1 job on 1 node with 8 GPUs")
