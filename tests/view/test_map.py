"""`muster map` from files."""

import json
import re

import pytest
from rich.cells import cell_len

from muster.api import keys
from muster.cli.main import main
from tests.builders import RACK, Role, node, placement_policy, pod, template, workload
from tests.plan import tenancy
from tests.plan.harness import busy, cases, muster, racked
from tests.view.scenery import busy_cluster, holding, placement, running

UNRULY = "a\x1b]0;title\x07\x9b2J\u202e\r\nb"


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(objects, *flags, width=120, command="map"):
        monkeypatch.setenv("COLUMNS", str(width))
        (tmp_path / "input.json").write_text(json.dumps(objects))
        return muster(command, "-f", str(tmp_path / "input.json"), *flags)

    return run


def gpus(run, objects):
    """By node, the uses that any of its GPUs has."""
    nodes = json.loads(run(objects, "-o", "json").out)["nodes"]
    return {each["name"]: {use: n for use, n in each["gpus"].items() if n} for each in nodes}


@cases(
    "node_pods, expected",
    {
        "empty": ([], {"free": 8}),
        "by class": (
            [busy("n", gpus=2), busy("n", gpus=1, workload_class="service", name="web")],
            {"batch": 2, "service": 1, "free": 5},
        ),
        "no CPU left": ([busy("n", 64, gpus=2)], {"batch": 2, "stranded": 6}),
        "CPU for two": ([busy("n", 62, gpus=2)], {"batch": 2, "stranded": 4, "free": 2}),
        "no memory left": ([busy("n", 1, "64Gi")], {"stranded": 8}),
        "no pod slot left": ([busy("n", name=f"p{i}") for i in range(3)], {"stranded": 8}),
        "overfull": ([busy("n", 100, gpus=9)], {"batch": 8}),
        "ended": ([busy("n", 64, gpus=8, phase="Succeeded")], {"free": 8}),
        "held": ([busy("n", gpus=3), *holding("big", "ml", ["n", "gone"])], {"batch": 3, "held": 5}),
        "booked": (
            [
                workload("w", Role("main", template(gpus=2), 2), flavor="f", admitted=True),
                placement("w", "default", ["n", "n"]),
            ],
            {"booked": 4, "free": 4},
        ),
    },
)
def test_every_gpu_has_one_use(run, node_pods, expected):
    assert gpus(run, [node("n", 64, gpus=8, pods=3), *node_pods]) == {"n": expected}


def test_a_small_cluster_is_listed_node_by_node(run):
    objects = [placement_policy(levels=[RACK]), *running("train", "ml", ["n2", "n10"], cpu=8, gpus=4)]
    objects += [node(name, gpus=4, rack="r1") for name in ("n10", "n2")]
    objects += [
        node("n3", gpus=4, rack="r2", cordoned=True),
        node("spare", gpus=4),
        busy("spare", 16, gpus=1),
    ]
    assert run(objects).out == (
        "4 nodes, 0 wholly free. 16 GPUs: 9 in use (56%), 0 free, 3 stranded, 4 unusable. "
        "CPU 50%, memory 0%.\n"
        "\n"
        "RACK/NODE  GPUS USED  STRANDED   CPU  MEM  JOBS         MAP\n"
        "r1               8/8         -   50%   0%\n"
        "  n2             4/4         -   50%   0%  ml/train     ####\n"
        "  n10            4/4         -   50%   0%  ml/train     ####\n"
        "r2               0/4         -    0%   0%\n"
        "  n3             0/4         -    0%   0%  (cordoned)   xxxx\n"
        "(none)           1/4         3  100%   0%\n"
        "  spare          1/4         3  100%   0%               #!!!\n"
        "\n"
        "One character is 1 GPU: # in use, ! stranded, x cordoned or not ready\n"
        "\n"
        "GANG      STATE    PODS  GPUS  NODES  WHERE\n"
        "ml/train  running     2     8      2  r1\n"
        "\n"
        "STRANDED ON  GPUS  WHY\n"
        "spare           3  0 CPU left\n"
    )


@cases(
    "objects",
    {
        "racks": busy_cluster(600, racks_a_block=4),
        "no levels": [node(f"n{i}", gpus=8) for i in range(300)],
        "no GPUs": [placement_policy(), *racked("abc1 abd1 _bc1")],
        "long and wide names": [
            placement_policy(levels=[RACK]),
            node("n" * 253, gpus=1000, rack="機架" * 30),
            *running("訓練" * 60, "ml", ["n" * 253], cpu=16, gpus=1),
        ],
        "a node that offers nothing": [{"kind": "Node", "metadata": {"name": "n"}}],
    },
)
def test_it_fits_any_terminal(run, objects):
    for width in (30, 47, 80, 200):
        code, out, err = run(objects, "--validate=ignore", width=width)
        assert (code, err) == (0, "")
        assert max(map(cell_len, out.splitlines())) <= width and 3 <= len(out.splitlines()) <= 100


def test_a_rare_state_shows_however_many_nodes_a_character_stands_for(run):
    objects = [*(node(f"n{i}", gpus=8) for i in range(500)), busy("n7", 16), *holding("big", "ml", ["n9"])]
    assert re.search(r"^all .* H!\.{10,}$", run(objects, width=60).out, re.MULTILINE)


def test_a_domain_and_a_level_choose_what_is_listed(run):
    objects = [placement_policy(), *racked("abc1 abc2 abd1 axc1")]

    def rows(*flags):
        return [line.split()[0] for line in run(objects, *flags).out.split("\n\n")[1].splitlines()[1:]]

    assert rows("b/c") == ["a", "b", "c", "abc1", "abc2"]
    assert rows("axc1") == ["a", "x", "c", "axc1"]
    assert rows("--level", "block") == rows("--level", "example.com/block") == ["a", "b", "x"]


@cases(
    "flags, problem",
    {
        "domain": (["r9"], "there is no domain or node 'r9'; the widest are a"),
        "level": (["--level", "row"], "expected one of zone, block, rack, node, found 'row'"),
        "policy": (["--policy", "gpu"], "there is no PlacementPolicy 'gpu'; there are default"),
        "two sources": (["--context", "prod"], "leave out --kubeconfig and --context"),
    },
)
def test_a_mistake_is_named(run, flags, problem):
    code, out, err = run([placement_policy(), *racked("abc1")], *flags)
    assert (code, out) == (2, "") and problem in err


def test_a_page_that_cannot_be_written_is_refused_and_a_failed_run_keeps_the_old_one(run, tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["map", "--html", str(tmp_path / "missing" / "map.html")])
    assert "there is no directory" in capsys.readouterr().err
    (page := tmp_path / "map.html").write_text("old")
    assert run([{"kind": "Node"}], "--html", str(page)).code == 2 and page.read_text() == "old"
    assert run([], "--html", str(page)).out == "There are no nodes.\n" and "no nodes" in page.read_text()


@pytest.mark.parametrize("command", [("map",), ("plan",), ("explain", "waiting"), ("explain", "typo")])
@pytest.mark.parametrize("broken", [[], [pod(UNRULY, {"metadata": {}, "spec": {}}, node="n")]])
def test_control_characters_never_reach_the_terminal(run, command, broken):
    objects = [placement_policy(levels=[RACK]), node(UNRULY, gpus=8, rack=UNRULY), *broken]
    objects += [
        *running(UNRULY, UNRULY, [UNRULY], cpu=16, gpus=1),
        workload(f"{UNRULY}!", Role("main", template())),
    ]
    objects += [workload("waiting", Role("main", template()), queue=UNRULY)]
    _, out, err = run(objects, *command[1:], command=command[0])
    assert (out + err).replace("\n", "").isprintable()
    assert "\\x1b]0;title\\x07" in out + err or command[-1] == "typo"


@pytest.mark.parametrize("queues", [[], tenancy.queue()], ids=["as read from a cluster", "with queues"])
def test_a_parked_gang_has_only_its_hold_and_a_paused_one_nothing(run, queues):
    def listed(*objects):
        lines = run(tenancy.flat(tenancy.gpu_nodes(2), queues, objects)).out.splitlines()
        return [line.split()[:2] for line in lines if line.startswith("default/")]

    (victim, its_pod), (_, hold) = tenancy.running("old", "n0", 8), holding("big", "default", ["n0"])
    big, other = tenancy.parked("big", 1, 8), tenancy.parked("other", 1, 8)
    assert listed(victim, its_pod, big, hold, other) == [
        ["default/big", "waiting"],
        ["default/old", "running"],
    ]

    victim["metadata"]["labels"], victim["spec"]["active"] = big["metadata"].pop("labels"), False
    assert keys.PARKED in victim["metadata"]["labels"]
    assert listed(victim, its_pod, big, hold) == [["default/old", "stopping"]]
