"""Random clusters and gangs with mixed rules. A real API server accepts the objects.

Each function draws from the `random.Random` that it is given. Clusters and gangs share a vocabulary of
labels, taints and ports, so that their rules meet. The levels are those of `builders.placement_policy()`.
"""

from tests.builders import (
    BLOCK,
    HOSTNAME,
    RACK,
    ZONE,
    Role,
    affinity,
    affinity_term,
    deployment,
    expression,
    jobset,
    node,
    pod,
    spread,
    taint,
    template,
)

POOL = "example.com/pool"
DEDICATED = "example.com/dedicated"
APPS = ("web", "db")
PORT = 8080
KEYS = (HOSTNAME, HOSTNAME, RACK, BLOCK, ZONE)


def random_cluster(rng, size=5, *, prefix="n", namespace="default", labels=None):
    """`size` nodes, which all carry `labels`, and then the pods that run on them."""
    nodes = [_node(rng, f"{prefix}{i}", labels or {}) for i in range(size)]
    return nodes + [each for host in nodes for each in _node_pods(rng, host["metadata"]["name"], namespace)]


def random_gang(rng, size=5, *, name="gang", independent=False, **metadata):
    """A JobSet of one to three roles and at most `size` pods.

    Gangs that are `independent` only ever get in each other's way, whichever is bound first,
    and fit equally well pinned and unpinned.
    """
    counts = [1] * rng.randint(1, min(3, size))
    for _ in range(rng.randint(min(1, size - len(counts)), size - len(counts))):
        counts[rng.randrange(len(counts))] += 1
    roles = []
    for i, count in enumerate(counts):
        labels = {"gang": name, "role": f"r{i}"}
        if not independent and rng.random() < 0.15:
            labels["app"] = rng.choice(APPS)
        peers = [labels, {"gang": name}, {"gang": name, "role": f"r{rng.randrange(len(counts))}"}]
        pod_template = _template(rng, labels, peers, _topology(rng, count, for_gang=i == 0))
        for rule in pod_template["spec"].get("topologySpreadConstraints", []) if independent else ():
            rule.pop("minDomains", None)
        replicas = 2 if count % 2 == 0 and rng.random() < 0.3 else 1
        roles.append(Role(f"r{i}", pod_template, count // replicas, replicas))
    return jobset(name, *roles, **metadata)


def random_service(rng, replicas, *, name="web", **metadata):
    """A Deployment. Under its default name it selects some of a random cluster's pods."""
    labels = {"app": name}
    return deployment(name, _template(rng, labels, [labels], {}), replicas, **metadata)


def _node(rng, name, labels):
    levels = {"zone": rng.choice("aab"), "block": rng.choice(["b1", "b2"]), "rack": rng.choice(["r1", "r2"])}
    levels = {level: value for level, value in levels.items() if rng.random() > 0.06}
    cordoned = rng.random() < 0.05
    taints = [taint(DEDICATED, "yes")] * (rng.random() < 0.15)
    taints += [taint("node.kubernetes.io/unschedulable")] * cordoned
    return node(
        name,
        cpu=rng.choice([4, 7, 8, 10]),
        memory=rng.choice(["8Gi", "16Gi"]),
        gpus=rng.choice([0, 2, 4, 4]),
        pods=rng.choice([3, 110, 110, 110]),
        labels={POOL: rng.choice("xxy")} | labels,
        taints=taints or None,
        cordoned=cordoned,
        **levels,
    )


def _node_pods(rng, node_name, namespace):
    for i in range(rng.choice([0, 1, 1, 2])):
        rules = {}
        if rng.random() < 0.12:
            shunned = rng.choice([{"role": "r0"}, {"role": "r1"}, {"app": rng.choice(APPS)}])
            rules["affinity"] = affinity(apart=[affinity_term(rng.choice(KEYS), shunned)])
        ports = [PORT] * (i == 0 and rng.random() < 0.2)
        cpu, memory = rng.choice(["500m", 1, 2]), rng.choice(["1Gi", "3Gi"])
        node_pod = template(cpu, memory, ports=ports, labels={"app": rng.choice(APPS)}, **rules)
        yield pod(f"on-{node_name}-{i}", node_pod, node=node_name, namespace=namespace)


def _template(rng, labels, peers, annotations):
    spec = _node_rules(rng) | _spread_rules(rng, peers)
    if rules := spec.pop("affinity", {}) | _pod_affinity(rng, peers):
        spec["affinity"] = rules
    return template(
        cpu=rng.choice(["500m", 1, 2, 2, 3, 4]),
        memory=rng.choice(["1Gi", "1Gi", "5Gi"]),
        gpus=rng.choice([0, 0, 0, 0, 1, 2]),
        ports=[PORT] * (rng.random() < 0.12),
        labels=labels,
        annotations=annotations or None,
        **spec,
    )


def _node_rules(rng):
    spec = {}
    if rng.random() < 0.4:
        spec["tolerations"] = [{"key": DEDICATED, "operator": "Exists"}]
    if rng.random() < 0.1:
        spec["nodeSelector"] = {POOL: rng.choice("xy")}
    if rng.random() < 0.1:
        choices = [expression(ZONE, "In", "a"), expression(RACK, "NotIn", "r1"), expression(BLOCK, "Exists")]
        terms = [{"matchExpressions": [each]} for each in rng.sample(choices, rng.randint(1, 2))]
        spec["affinity"] = affinity(nodes=terms)
    return spec


def _pod_affinity(rng, peers):
    def terms(targets):
        how_many = rng.choices([0, 1, 2], [80, 17, 3])[0]
        return [affinity_term(rng.choice(KEYS), rng.choice(targets)) for _ in range(how_many)]

    app = {"app": rng.choice(APPS)}
    return affinity(near=terms([*peers, app]), apart=terms([*peers, app, {"role": "r0"}]))


def _spread_rules(rng, peers):
    rules = []
    for key in rng.sample([HOSTNAME, RACK, ZONE], rng.choices([0, 1, 2], [72, 22, 6])[0]):
        options = {"minDomains": 3, "nodeTaintsPolicy": "Honor", "nodeAffinityPolicy": "Ignore"}
        chosen = {option: value for option, value in options.items() if rng.random() < 0.2}
        rules.append(spread(key, rng.choice([*peers, {"app": "web"}]), rng.choice([1, 1, 2]), **chosen))
    return {"topologySpreadConstraints": rules} if rules else {}


def _topology(rng, count, for_gang):
    wishes = {}
    if for_gang and rng.random() < 0.2:
        wishes["muster.dev/gang-required-topology"] = rng.choice([ZONE, ZONE, BLOCK, RACK])
    if rng.random() < 0.15:
        wishes["muster.dev/required-topology"] = rng.choice([ZONE, BLOCK, RACK, HOSTNAME])
    elif count % 2 == 0 and rng.random() < 0.2:
        wishes["muster.dev/slice-required-topology"] = rng.choice([RACK, HOSTNAME])
        wishes["muster.dev/slice-size"] = "2"
    return wishes
