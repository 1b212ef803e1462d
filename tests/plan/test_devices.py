"""`muster plan` on gangs whose pods get devices through DRA."""

import json
import subprocess
import sys

from muster.explain.advice import for_room
from tests.builders import (
    GPU,
    RACK,
    Role,
    cluster_object,
    job,
    jobset,
    jobset_in_steps,
    node,
    placement_policy,
    pod,
    taint,
    template,
)
from tests.plan.devices import (
    API,
    CHANNELS,
    GPUS,
    NICS,
    ROOT,
    allocated,
    claim_template,
    claiming,
    consuming,
    counters,
    device,
    device_class,
    first_available,
    holder,
    node_with,
    request,
    resource_claim,
    several,
    shareable,
    slice_of,
)
from tests.plan.harness import NO_FIT, cases, expect, muster, nodes_of, only, outcome, plan, run
from tests.plan.tenancy import MOVABLE, configuration, flat, queue, queue_with, running, waiting

CLASS, BACKING = device_class(), device_class(extended=GPU)
CLIQUE = "nvidia.com/gpu.clique"
OWN = f"device.attributes['{GPUS}']"
BIG = f"{OWN}.big"
BIG_THEN_SMALL = [device("gpu-0", {"big": True}), device("gpu-1", {"big": False})]


def gang(count, *requests, name="j", constraints=(), **fields):
    """A Job whose pods each have a claim with these requests."""
    return [
        claim_template(name, *requests, constraints=constraints),
        job(name, claiming(name, **fields), count),
    ]


def rooted(name, gpus, nics):
    """A node with a GPU and a NIC under each of these PCIe roots."""
    return [
        node(name),
        slice_of(name, [device(f"gpu-{at}", {ROOT: root}) for at, root in enumerate(gpus)]),
        slice_of(name, [device(f"nic-{at}", {ROOT: root}) for at, root in enumerate(nics)], NICS),
    ]


def partitioned(name):
    """One GPU, offered whole and in halves."""
    spans = {"whole": {"a": 1, "b": 1}, "left": {"a": 1}, "right": {"b": 1}}
    devices = [
        device(part, {"size": len(span)}, consumesCounters=consuming("gpu", **span))
        for part, span in spans.items()
    ]
    return [
        node(name),
        slice_of(name, devices, slices=2),
        slice_of(name, None, part="-counters", slices=2, sharedCounters=[counters("gpu", a=1, b=1)]),
    ]


def taint_rule(**selector):
    spec = {"deviceSelector": selector, "taint": taint("broken")}
    return cluster_object(API, "DeviceTaintRule", "rule", {"spec": spec})


PAIR = request(), request(of=NICS, name="nic")
HALF = request(1, f"{OWN}.size == 1")
TAINTED = several(1, taints=[taint("broken")])


@cases(
    "objects, want",
    {
        "a count": ([*node_with("a", 4), *node_with("b", 2), *gang(2, request(2))], "a a"),
        "three whole nodes of two": ([*node_with("a", 8), *node_with("b", 8), *gang(3, request(8))], NO_FIT),
        "what a claim holds is taken": (
            [*node_with("a", 2), *node_with("b", 2), allocated("c", "a", "gpu-1"), *gang(1, request(2))],
            "b",
        ),
        "but not under adminAccess": (
            [*node_with("a", 1), allocated("c", "a", "gpu-0", adminAccess=True), *gang(1, request())],
            "a",
        ),
        "adminAccess needs no free device": (
            [*node_with("a", 1), *holder("p", "a", "gpu-0"), *gang(2, request(adminAccess=True))],
            "a a",
        ),
        "a running pod and its claim count once": (
            [*node_with("a", 2), *holder("p", "a", "gpu-0"), *gang(1, request())],
            "a",
        ),
        "a running pod counts before its claim shows it": (
            [pod("p", claiming("j"), node="a"), *node_with("a", 2), *gang(2, request())],
            NO_FIT,
        ),
        "only the newest generation counts": (
            [*node_with("a", 8), slice_of("a", several(1), part="-new", generation=2), *gang(2, request())],
            NO_FIT,
        ),
        "a pool of two slices": (
            [
                node("a"),
                *(slice_of("a", several(1, prefix=p), part=p, slices=2) for p in "xy"),
                *gang(1, request(2)),
            ],
            "a",
        ),
        "an incomplete pool": ([node("a"), slice_of("a", several(2), slices=2), *gang(1, request())], NO_FIT),
        "a device that is listed twice": ([*node_with("a", several(1) * 2), *gang(1, request())], NO_FIT),
        "All needs all free": (
            [
                *node_with("a", 2),
                *node_with("b", 3),
                node("c"),
                *holder("p", "a", "gpu-0"),
                *gang(1, request("All")),
            ],
            "b",
        ),
        "All takes all": ([*node_with("a", 3), *gang(2, request("All"))], NO_FIT),
        "at most 32 in a claim": (
            [*node_with("a", 40), *gang(1, request(20), request(13, name="more"))],
            NO_FIT,
        ),
        "the second alternative": (
            [
                *node_with("a", several(2, {"big": False})),
                *gang(1, first_available(request(1, BIG), request(2))),
            ],
            "a",
        ),
        "GPU and NIC under one root": (
            [
                *rooted("a", "xx", "yy"),
                *rooted("b", "xy", "yx"),
                *gang(2, *PAIR, constraints=[{"matchAttribute": ROOT}]),
            ],
            "b b",
        ),
        "a constraint on other requests": (
            [
                *rooted("a", "xx", "yy"),
                *gang(2, *PAIR, constraints=[{"matchAttribute": ROOT, "requests": ["gpu"]}]),
            ],
            "a a",
        ),
        "distinct values": (
            [
                *rooted("a", "xx", ""),
                *rooted("b", "xxy", ""),
                *gang(1, request(2), constraints=[{"distinctAttribute": ROOT}]),
            ],
            "b",
        ),
        "a tainted device": ([*node_with("a", TAINTED), *gang(1, request())], NO_FIT),
        "a tolerated one": (
            [*node_with("a", TAINTED), *gang(1, request(tolerations=[{"operator": "Exists"}]))],
            "a",
        ),
        "a taint that only informs": (
            [*node_with("a", several(1, taints=[taint("old", effect="None")])), *gang(1, request())],
            "a",
        ),
        "a DeviceTaintRule": (
            [*node_with("a", 1), *node_with("b", 2), taint_rule(pool="a"), *gang(1, request())],
            "b",
        ),
        "two halves of a GPU": ([*partitioned("a"), *gang(2, HALF)], "a a"),
        "no half beside the whole": ([*partitioned("a"), *holder("p", "a", "whole"), *gang(1, HALF)], NO_FIT),
        "shares of memory": ([*node_with("a", shareable(2)), *gang(4, request(memory="30Gi"))], "a a a a"),
        "a share lies on one device": (
            [*node_with("a", shareable(2)), *gang(5, request(memory="30Gi"))],
            NO_FIT,
        ),
        "a share is rounded up to a step": (
            [
                *node_with("a", shareable(1, default="80Gi", validRange={"min": "10Gi", "step": "35Gi"})),
                *gang(2, request(memory="11Gi")),
            ],
            NO_FIT,
        ),
        "or to a valid value": (
            [
                *node_with("a", shareable(1, default="50Gi", validValues=["40Gi", "50Gi"])),
                *gang(3, request(memory="1Gi")),
            ],
            NO_FIT,
        ),
        "the default share": (
            [*node_with("a", shareable(1, default="40Gi", validValues=["40Gi"])), *gang(2, request())],
            "a a",
        ),
        "no whole GPU where a share is taken": (
            [*node_with("a", shareable(1)), *holder("p", "a", "gpu-0", memory="1Gi"), *gang(1, request())],
            NO_FIT,
        ),
        "pods share a claim on one node": (
            [
                *node_with("a", 1, cpu=2),
                *node_with("b", 1, cpu=3),
                resource_claim("c", request()),
                job("j", claiming(shared=["c"]), 3),
            ],
            "b b b",
        ),
        "and not on two": (
            [
                *node_with("a", 1, cpu=1),
                *node_with("b", 1, cpu=1),
                resource_claim("c", request()),
                job("j", claiming(shared=["c"]), 2),
            ],
            NO_FIT,
        ),
        "pods follow an allocated claim": (
            [
                *node_with("a", 1),
                *node_with("b", 1),
                *holder("c", "b", "gpu-0"),
                job("j", claiming(shared=["c"]), 2),
            ],
            "b b",
        ),
        "two gangs get no device twice": (
            [*node_with("a", BIG_THEN_SMALL), *gang(1, request(1, BIG)), *gang(1, request(1, BIG), name="k")],
            f"a; {NO_FIT}|{NO_FIT}; a",
        ),
        "steps that run in turn have the same devices": (
            [
                *node_with("a", 2),
                claim_template("t", request(2)),
                jobset_in_steps(
                    "j", Role("one", claiming("t")), Role("two", claiming("t")), two={"one": "Complete"}
                ),
            ],
            "a / a",
        ),
    },
)
def test_claims(objects, want):
    expect([CLASS, device_class(NICS), *objects], want)


@cases(
    "objects, want",
    {
        "backed by devices": ([*node_with("a", 2), job("j", template(gpus=1), 2)], "a a"),
        "no more than there are": ([*node_with("a", 2), job("j", template(gpus=1), 3)], NO_FIT),
        "beside a device plugin": (
            [*node_with("a", 2), node("b", gpus=2), job("j", template(gpus=2), 2)],
            "a b",
        ),
        "a node that lists it uses its plugin": (
            [*node_with("a", 4, gpus=1), job("j", template(gpus=2))],
            NO_FIT,
        ),
        "and has its devices for claims": (
            [*node_with("a", 2, gpus=1), pod("p", template(gpus=1), node="a"), *gang(1, request(2))],
            "a",
        ),
        "a claim is not served by a plugin": ([node("a", gpus=8), *gang(1, request())], NO_FIT),
        "claims and requests compete": (
            [*node_with("a", 2), *holder("p", "a", "gpu-0"), job("j", template(gpus=2))],
            NO_FIT,
        ),
        "a running pod and its claim count once": (
            [
                *node_with("a", 2),
                pod("p", template(gpus=1), node="a"),
                allocated("c", "a", "gpu-0", pods=["p"]),
                job("j", template(gpus=1)),
            ],
            "a",
        ),
        "by the name of the class": (
            [
                *node_with("a", 1),
                node("b", gpus=8),
                job("j", template(resources={f"deviceclass.resource.kubernetes.io/{GPUS}": 1})),
            ],
            "a",
        ),
    },
)
def test_extended_resources(objects, want):
    expect([*objects, BACKING], want)


DESCRIBED = device(
    "gpu-0", {"model": "H100", "cores": 132, "fast": True, "cuda": {"version": "9.0.0"}}, "80Gi"
)
MEMORY = f"device.capacity['{GPUS}'].memory"


@cases(
    "expression",
    {
        "strings": f"{OWN}.model.lowerAscii().matches('^h[0-9]+$')",
        "numbers and flags": f"{OWN}['cores'] > 100 && {OWN}.fast == true",
        "quantities": f"{MEMORY}.compareTo(quantity('80G')) > 0 && {MEMORY} == quantity('81920Mi')",
        "sums": f"{MEMORY}.sub(quantity('79Gi')).add(1).asInteger() == 1073741825",
        "versions": f"{OWN}.cuda.isLessThan(semver('10.0.0')) && {OWN}.cuda.major() == 9",
        "pre-releases": f"{OWN}.cuda.isGreaterThan(semver('9.0.0-rc.1')) && {OWN}.cuda == semver('v9', true)",
        "a binding": f"cel.bind(gpu, {OWN}, gpu.cores == 132)",
        "an unknown domain": "!has(device.attributes['other.example.com'].model)",
        "an optional": f"{OWN}.?absent.orValue(1) == 1",
        "a replacement": f"cel.bind(g, {OWN}, g.fast && ['x'].all(n, g.model.replace('H100', 'x') == n))",
        "a loop": f"{OWN}.exists(name, name == 'fast')",
        "none is listed that it lacks": "!('x.com' in device.attributes) && device.attributes['x.com'] == {}",
        "a known one is": f"'{GPUS}' in device.attributes && size(device.capacity) == 1 && {OWN}.fast",
    },
)
def test_selectors(expression):
    objects = [CLASS, *node_with("a", [DESCRIBED]), *gang(1, request(1, f"!({expression})"), name="k")]
    assert outcome(*objects, *gang(1, request(1, expression))) == f"a; {NO_FIT}"
    assert outcome(*objects) == NO_FIT


TEN = list(range(10))


@cases(
    "expression, reason",
    {
        "a missing attribute": (f"{OWN}.absent == 1", 'fails: Key not found in map : "absent"'),
        "a bad quantity": ("quantity('much') == quantity('1')", "'much' is not a quantity"),
        "a forged quantity": ("dyn(b'q1e999999').isInteger()", "invalid literal"),
        "no verdict": (f"{OWN}.cores", "neither true nor false"),
        "too costly": ("".join(f"{TEN}.all({name}, " for name in "abcdef") + "true" + ")" * 6, "too costly"),
        "a list that doubles": (
            "cel.bind(a, [1], " + "cel.bind(a, a + a, " * 20 + "a.size() > 0" + ")" * 21,
            "could grow too large",
        ),
        "a string that doubles": ("['a']" + ".map(a, a + a)" * 20 + " != []", "could grow too large"),
        "replacements": ("'a'" + ".replace('a', 'aaaaaaaaaa')" * 6 + " != ''", "could grow too large"),
        "behind a comment": ("// '\n['a']" + ".map(a, a + a)" * 20 + " != ['']", "could grow too large"),
        "a function that the library lacks": ("sets.contains([1], [1])", "it would pass through unpinned"),
    },
)
def test_a_selector_that_fails_fails_its_workload_alone(expression, reason):
    found = plan(
        CLASS, *node_with("a", [DESCRIBED]), *gang(1, request(1, expression), name="bad"), *gang(1, request())
    )
    assert (found["j"]["verdict"], reason in found["bad"]["reason"]) == ("Placed", True), found["bad"]


def test_a_selector_with_a_syntax_error_is_refused():
    code, _, err = run(CLASS, *node_with("a", 1), *gang(1, request(1, "1 +")))
    assert code == 2 and "device request gpu: the selector '1 +' fails" in err


@cases(
    "expression", {"quantity": f"{MEMORY} >= quantity('40Gi')", "version": f"semver('10.0.0') < {OWN}.cuda"}
)
def test_so_is_one_that_orders_quantities_or_versions_by_an_operator(expression):
    code, _, err = run(CLASS, *node_with("a", [DESCRIBED]), *gang(1, request(1, expression)))
    assert code == 2 and "use compareTo" in err


@cases(
    "objects, reason",
    {
        "the class's selector fails": (
            [device_class(GPUS, f"{OWN}.type == 'gpu'", extended=GPU), *node_with("a", 2)],
            "Key not found",
        ),
        "a slice is missing": (
            [BACKING, node("a"), slice_of("a", several(8), slices=2)],
            "lacks a ResourceSlice",
        ),
        "they are tainted": ([BACKING, *node_with("a", several(2, taints=[taint("xid")]))], "the taint xid"),
    },
)
def test_the_reason_says_why_devices_that_seem_free_are_not(objects, reason):
    found = only(*objects, job("j", template(gpus=1)))["reason"]
    assert reason in found and ("cluster were empty" in found) == ("ResourceSlice" not in reason)


def test_many_unlike_shares_of_a_roomy_node_are_all_pinned():
    jobs = [obj for size in range(5, 17) for obj in gang(1, request(memory=f"{size}Gi"), name=f"j{size}")]
    found = plan(CLASS, *node_with("a", shareable(8)), *node_with("b", shareable(8)), *jobs).values()
    assert all(one["pinned"] for one in found) and len({nodes_of(one)[0] for one in found}) == 1


def test_the_choosy_pod_goes_first_where_first_fit_would_give_its_device_away():
    claims = claim_template("any", request()), claim_template("big", request(1, BIG))
    roles = Role("any", claiming("any")), Role("big", claiming("big"))
    found = only(CLASS, *node_with("a", BIG_THEN_SMALL), *claims, jobset("j", *roles))
    assert found["pinned"] and {one["name"]: one["waves"] for one in found["podSets"]} == {
        "big": [0],
        "any": [1],
    }


def test_pods_are_not_pinned_where_no_order_makes_sure_of_their_devices():
    """First fit gives the first pod the whole GPU, though there are two halves."""
    found = only(CLASS, *partitioned("a"), *gang(2, request()))
    assert (found["verdict"], found["pinned"]) == ("Placed", False)
    assert "takes the first devices that will do" in found["reason"]
    assert outcome(CLASS, *partitioned("a"), *partitioned("b"), *gang(2, request())) == "a b"
    confined = gang(2, request(), annotations={"muster.dev/required-topology": "kubernetes.io/hostname"})
    assert "only pins would keep its pods" in only(CLASS, *partitioned("a"), *confined)["reason"]


def test_no_pod_is_pinned_to_a_partition_whose_counters_kube_scheduler_would_leak():
    """It charges the counters of a device that it then turns down, for a taint or for a constraint."""

    def is_pinned(*devices, **claim):
        own = slice_of("a", list(devices), sharedCounters=[counters(name, m=2) for name in "pq"])
        found = only(CLASS, node("a"), own, *gang(1, request(claim.pop("count")), **claim))
        assert found["verdict"] == "Placed"
        return found["pinned"]

    def part(name, size=1, **fields):
        return device(name, {ROOT: name[0]}, consumesCounters=consuming(name[0], m=size), **fields)

    tainted, same = part("p0", 2, taints=[taint("broken")]), [{"matchAttribute": ROOT}]
    assert [is_pinned(tainted, part("p1"), count=1), is_pinned(part("p1"), tainted, count=1)] == [False, True]
    assert is_pinned(tainted, part("q0"), count=1)
    assert not is_pinned(part("p0"), part("q0"), part("q1"), count=2, constraints=same)
    assert is_pinned(part("q0"), part("q1"), part("p0"), count=2, constraints=same)


def test_unlike_partitions_are_placed_among_more_choices_than_can_be_followed():
    spans = {"whole": [range(8)], "half": [range(4), range(4, 8)], "eighth": [[at] for at in range(8)]}
    devices = [
        device(
            f"{gpu}-{size}-{span[0]}",
            {"size": size},
            consumesCounters=consuming(gpu, **{f"m{at}": 1 for at in span}),
        )
        for gpu in "pqrs"
        for size, own in spans.items()
        for span in own
    ]
    sets = [counters(gpu, **{f"m{at}": 1 for at in range(8)}) for gpu in "pqrs"]
    claims = [claim_template(size, request(1, f"{OWN}.size == '{size}'")) for size in spans]
    roles = [Role(size, claiming(size), count) for size, count in zip(spans, (1, 3, 12), strict=True)]
    found = only(CLASS, node("a"), slice_of("a", devices, sharedCounters=sets), *claims, jobset("j", *roles))
    assert found["pinned"]


def test_a_fraction_goes_where_it_breaks_no_whole_gpu():
    """On b, first fit would take the whole GPU before the one that is in use."""
    nodes = [obj for name in "abcd" for obj in node_with(name, shareable(2))]
    used = [*holder("p", "b", "gpu-1", memory="40Gi"), *holder("q", "c", "gpu-0", memory="10Gi")]
    assert outcome(CLASS, *nodes, *used, *gang(1, request(memory="40Gi"))) == "c"
    fuller = holder("r", "d", "gpu-0", memory="40Gi")
    assert outcome(CLASS, *nodes, *used, *fuller, *gang(1, request(memory="40Gi"))) == "d"


@cases("half, full", {"the first has it": ("a", "b"), "the second has it": ("b", "a")})
def test_a_pod_leaves_the_cpu_that_the_rest_of_a_gpu_needs(half, full):
    """It leaves too little on either node, but only one has a rest that the usual shares could use."""
    nodes = [obj for name in "ab" for obj in node_with(name, shareable(8), cpu=8)]
    used = [*holder("p", half, "gpu-0", memory="40Gi"), *holder("q", full, "gpu-0", memory="75Gi")]
    assert outcome(CLASS, *nodes, *used, job("j", template("6500m"))) == full


def cliques(**sizes):
    return [
        obj
        for clique, size in sizes.items()
        for number in range(size)
        for obj in node_with(f"{clique}{number}", 1, CHANNELS, rack="r", labels={CLIQUE: clique})
    ]


@cases(
    "objects, want",
    {
        "one clique, one channel to a node": (
            [*cliques(x=2, y=3), *gang(3, request(of=CHANNELS))],
            "y0 y1 y2",
        ),
        "it waits for a clique": (
            [
                *cliques(x=2, y=3),
                *holder("p", "y0", "gpu-0", driver=CHANNELS),
                *gang(3, request(of=CHANNELS)),
            ],
            NO_FIT,
        ),
        "also while one of its nodes is cordoned": (
            [
                *cliques(x=2, y=2),
                node("y2", rack="r", labels={CLIQUE: "y"}) | {"spec": {"unschedulable": True}},
                *gang(3, request(of=CHANNELS)),
            ],
            NO_FIT,
        ),
        "also if only one of its roles asks for that": (
            [
                *cliques(x=2, y=3),
                claim_template("j", request(of=CHANNELS)),
                *holder("p", "y0", "gpu-0", driver=CHANNELS),
                jobset(
                    "j",
                    Role("a", claiming("j", annotations={"kueue.x-k8s.io/podset-required-topology": CLIQUE})),
                    Role("b", claiming("j"), 2),
                ),
            ],
            NO_FIT,
        ),
        "not if none could hold it": ([*cliques(x=2, y=2), *gang(4, request(of=CHANNELS))], "x0 x1 y0 y1"),
        "nor if it only prefers one": (
            [
                *cliques(x=1, y=2),
                *holder("p", "y0", "gpu-0", driver=CHANNELS),
                *gang(2, request(of=CHANNELS), annotations={"muster.dev/preferred-topology": CLIQUE}),
            ],
            "x0 y1",
        ),
    },
)
def test_compute_domains(objects, want):
    levels = cluster_object("muster.dev/v1alpha1", "PlacementPolicy", "default", {"spec": {}})
    expect([levels, device_class(CHANNELS), *objects], want)


@cases(
    "objects, reason",
    {
        "no template": ([CLASS, job("j", claiming("t"))], "does not see its ResourceClaimTemplate t"),
        "no class": (gang(1, request()), f"does not see its DeviceClass {GPUS}"),
        "a device that nodes share": (
            [CLASS, slice_of("far", several(1), nodeName=None, allNodes=True), *gang(1, request())],
            f"a device of pool {GPUS}/far",
        ),
    },
)
def test_what_is_not_modelled_passes_through(objects, reason):
    found = only(*node_with("a", 1), *objects)
    assert found["reason"].startswith("it would pass through unpinned") and reason in found["reason"]


def test_a_gang_that_waits_for_a_clique_is_told_the_one_annotation_that_lifts_that():
    cluster = [device_class(CHANNELS), *cliques(x=1, y=2), *holder("p", "y0", "gpu-0", driver=CHANNELS)]
    waits = gang(2, request(of=CHANNELS))
    assert for_room(only(*cluster, *waits)["reason"]) == [], "only a level of the policy may be preferred"
    cluster.append(cluster_object("muster.dev/v1alpha1", "PlacementPolicy", "default", {"spec": {}}))

    (advice,) = for_room(only(*cluster, *waits)["reason"])
    key, level = advice.rstrip(".").partition("annotate it with ")[2].split(": ")

    assert outcome(*cluster, *gang(2, request(of=CHANNELS), annotations={key: level})) == "x0 y1"


@cases("order", {"the pod first": 1, "the claim first": -1})
def test_the_device_of_an_ended_pod_is_free_wherever_its_claim_stands_in_the_file(order):
    ended, claim = holder("p", "a", "gpu-0")
    ended["status"]["phase"] = "Succeeded"
    assert outcome(CLASS, *node_with("a", 1), *[ended, claim][::order], *gang(1, request())) == "a"


def test_the_reason_names_the_devices():
    found = only(
        CLASS, *node_with("a", BIG_THEN_SMALL), *holder("p", "a", "gpu-0"), *gang(1, request(1, BIG))
    )
    assert "1 of 1 node have no room for it within the free devices that suit its claims" in found["reason"]
    assert "even if the cluster were empty" not in found["reason"]


def mapped(name, **mapping):
    return configuration(
        resources={"deviceClassMappings": [{"name": name, "deviceClassNames": [GPUS], **mapping}]}
    )


BY_COUNTER = [{"counter": {"name": "a", "driver": GPUS, "deviceSelector": {"cel": {"expression": "true"}}}}]
IN_MAIN = {"kueue.x-k8s.io/queue-name": "main"}


@cases(
    "objects, pod_template, charge",
    {
        "a claim, by its count": ([CLASS, mapped(GPU), claim_template("t", request(2))], claiming("t"), 2),
        "an extended resource, under the name of its class": (
            [device_class(extended="example.com/chip"), mapped(GPU)],
            template(resources={"example.com/chip": 2}),
            2,
        ),
        "both": ([BACKING, mapped(GPU), claim_template("t", request(2))], claiming("t", gpus=1), 3),
        "but not under adminAccess": (
            [
                CLASS,
                mapped(GPU),
                claim_template("t", request(2)),
                claim_template("a", request(adminAccess=True)),
            ],
            claiming("t", "a"),
            2,
        ),
        "a partition, by the most of a counter": (
            [CLASS, mapped(GPU, sources=BY_COUNTER), claim_template("t", request())],
            claiming("t"),
            5,
        ),
    },
)
def test_kueues_quota_counts_devices(objects, pod_template, charge):
    devices = [device(f"gpu-{at}", consumesCounters=consuming("gpu", a=at)) for at in range(6)]
    cluster = [node("a"), slice_of("a", devices, sharedCounters=[counters("gpu", a=99)]), *objects]
    queued = job("j", pod_template, 2, labels=IN_MAIN)
    found = [only(*cluster, *queue_with({"any": quota}), queued) for quota in (2 * charge, 2 * charge - 1)]
    assert [one["verdict"] for one in found] == ["Placed", NO_FIT] and "quota" in found[1]["reason"]


def running_with(name, node_name, *devices, **options):
    claims = [{"name": "gpu", "resourceClaimTemplateName": "one"}]
    held = allocated(name, node_name, *devices, pods=[f"{name}-0"])
    return [*running(name, node_name, 0, resourceClaims=claims, **options), held]


def two_busy_nodes(**options):
    """Each has one of its two GPUs free, and a gang waits for both of one."""
    both = [{"name": "gpu", "resourceClaimTemplateName": "two"}]
    return flat(
        [CLASS, claim_template("one", request()), claim_template("two", request(2)), queue()],
        [node_with(name, 2) for name in "ab"],
        [running_with("x", "a", "gpu-0", **options), running_with("y", "b", "gpu-1")],
        waiting("gang", 1, 0, age=3600, resourceClaims=both),
    )


def test_a_job_is_moved_to_the_free_device_of_another_node():
    policy = placement_policy(defragmentation={"enabled": True})
    found = only(*two_busy_nodes(labels=MOVABLE, ran=3600), policy)
    assert nodes_of(found) == ["a"] and "default/x" in str(found["moves"])


def test_a_share_is_moved_to_free_a_whole_gpu():
    def half(name, node_name, **options):
        claims = [{"name": "gpu", "resourceClaimTemplateName": "half"}]
        held = allocated(name, node_name, "gpu-0", pods=[f"{name}-0"], memory="40Gi")
        return [*running(name, node_name, 0, resourceClaims=claims, **options), held]

    objects = flat(
        [CLASS, claim_template("one", request()), claim_template("half", request(memory="40Gi")), queue()],
        [node_with(name, shareable(1)) for name in "ab"],
        [half("x", "a", labels=MOVABLE, ran=3600), half("y", "b")],
        waiting("gang", 1, 0, age=3600, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "one"}]),
    )
    found = only(*objects, placement_policy(defragmentation={"enabled": True}))
    assert nodes_of(found) == ["a"] and "default/x" in str(found["moves"])


def test_replicas_that_each_take_a_rack_to_themselves_may_span_cliques():
    nodes = [
        obj
        for name in ("x0", "x1", "x2", "x3", "y0", "y1")
        for obj in node_with(name, 1, CHANNELS, rack=name[0], labels={CLIQUE: name[0]})
    ]
    exclusive = {"alpha.jobset.sigs.k8s.io/exclusive-topology": RACK}
    replicas = jobset("j", Role("w", claiming("j"), 2, 2), annotations=exclusive)
    found = only(device_class(CHANNELS), claim_template("j", request(of=CHANNELS)), *nodes, replicas)
    assert sorted(name[0] for name in nodes_of(found)) == ["x", "x", "y", "y"]


def test_held_devices_are_kept_from_a_later_job():
    later = waiting("later", 2, 0, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "one"}])
    holds = placement_policy(holds={"afterSeconds": 1, "maxClusterShare": 1})
    assert outcome(*two_busy_nodes(), later, placement_policy(holds={"enabled": False})) == f"{NO_FIT}; a b"
    assert outcome(*two_busy_nodes(), later, holds) == f"{NO_FIT}; {NO_FIT}"


def test_a_map_counts_devices_as_gpus(tmp_path):
    file = tmp_path / "cluster.json"
    file.write_text(
        "\n".join(map(json.dumps, [CLASS, *node_with("a", 8), *holder("p", "a", "gpu-0", "gpu-5")]))
    )
    assert "8 GPUs: 2 in use" in muster("map", "-f", str(file)).out


def test_without_a_selector_the_cel_library_is_not_loaded():
    script = "import sys; from muster.cli.main import main; main(['plan', '--sample']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "muster.model.dra.cel" in loaded and "cel_expr_python" not in loaded
