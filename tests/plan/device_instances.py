"""Seeded clusters and gangs with devices, and an exhaustive search that uses nothing of Muster's."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations, combinations_with_replacement, permutations, product

from tests.builders import Role, jobset, node, present, taint, template
from tests.plan import devices as build
from tests.plan.devices import GPUS, NICS, ROOT

EXTENDED = "example.com/gpu"
MEMORY = 4
"""Of each shareable GPU, and of each GPU that is split into partitions."""


@dataclass(frozen=True)
class Device:
    node: str
    driver: str
    name: str
    root: str
    model: str
    part: int = 0  # which of its pool's slices lists it
    is_tainted: bool = False
    is_shareable: bool = False
    slices: frozenset = frozenset()  # the memory slices of its node's one partitioned GPU that it takes


@dataclass(frozen=True)
class Request:
    driver: str
    count: int  # 0 for all
    model: str | None = None
    tolerates: bool = False
    memory: int | None = None

    def selects(self, device):
        has_memory = self.memory is None or device.is_shareable
        return device.driver == self.driver and self.model in (None, device.model) and has_memory


@dataclass(frozen=True)
class Claim:
    requests: tuple  # each is a tuple of alternatives
    same_root: bool = False
    is_extended: bool = False


@dataclass
class Instance:
    nodes: list
    devices: list
    taken: list = field(default_factory=list)  # each a device and an amount of its memory
    plugins: dict = field(default_factory=dict)  # by node, what its device plugin offers
    roles: dict = field(default_factory=dict)  # by name, a claim and a number of pods


def random_cluster(rng, size, *, prefix="n", has_gates=True):
    """Without `has_gates` it has only what Kubernetes 1.34 serves by default."""
    made = Instance([f"{prefix}{number}" for number in range(size)], [])
    for name in made.nodes:
        kind = rng.choice(
            ["whole", "whole", "split", "shared", "partitioned", "plugin"][: 6 if has_gates else 3]
        )
        spans = [range(4), range(2), range(2, 4), range(1, 3), range(1), range(3, 4)]
        own = [
            Device(
                name,
                GPUS,
                f"gpu-{number}",
                rng.choice("aab"),
                rng.choice("xxy"),
                part=number if kind == "shared" else number % 2 * (kind == "split"),
                is_tainted=has_gates and rng.random() < 0.08,
                is_shareable=kind == "shared",
                slices=frozenset(spans.pop(rng.randrange(len(spans))) if kind == "partitioned" else ()),
            )
            for number in range(
                0 if kind == "plugin" else rng.randint(1, 2) if kind == "shared" else rng.randint(2, 5)
            )
        ]
        own += [Device(name, NICS, f"nic-{n}", rng.choice("ab"), "x") for n in range(rng.randint(1, 3))]
        made.devices += own
        made.plugins |= {name: rng.randint(1, 3)} if kind == "plugin" else {}
        if own and rng.random() < 0.4:
            used = rng.choice(own)
            made.taken.append((used, rng.randint(1, 3) if used.is_shareable else MEMORY))
    return made


def random_roles(rng, *, has_gates=True):
    """Without `has_gates` they have only claims that Kueue admits."""

    def gpus():
        memory = rng.choice([None, None, None, 1, 2, 3]) if has_gates else None
        count = 1 if memory else rng.choice([1, 1, 1, 2, 2, 0][: 6 if has_gates else 5])
        return Request(
            GPUS, count, rng.choice([None, None, "x", "y"]), has_gates and rng.random() < 0.3, memory
        )

    def claim():
        match rng.randrange(7 if has_gates else 5):
            case 0 | 1:
                gpu = Request(GPUS, rng.choice([1, 1, 2]))
                return Claim(((gpu,), (Request(NICS, 1),)), same_root=rng.random() < 0.7)
            case 5:
                return Claim(((gpus(), gpus()),))
            case 6:
                return Claim(((Request(GPUS, rng.randint(1, 2)),),), is_extended=True)
        return Claim(((gpus(),),))

    return {
        f"r{number}": (claim(), rng.choice([1, 1, 2, 2, 3])) for number in range(rng.choice([1, 2, 2, 3]))
    }


# As Kubernetes objects


def classes(*, has_gates=True):
    """A device without a model is in neither."""
    return [
        build.device_class(
            name, f"device.driver == '{name}' && has(device.attributes['{name}'].model)", extended=extended
        )
        for name, extended in {GPUS: EXTENDED if has_gates else None, NICS: None}.items()
    ]


def cluster_objects(instance):
    objects = [
        node(name, resources=present(**{EXTENDED: instance.plugins.get(name)})) for name in instance.nodes
    ]
    for name, driver in product(instance.nodes, (GPUS, NICS)):
        own = [one for one in instance.devices if (one.node, one.driver) == (name, driver)]
        parts = sorted({one.part for one in own})
        counted = [build.counters("gpu", **{f"m{at}": 1 for at in range(MEMORY)})]
        spec = {"sharedCounters": counted} if any(one.slices for one in own) else {}
        for part in parts:
            listed = [_device(one) for one in own if one.part == part]
            objects.append(build.slice_of(name, listed, driver, part=str(part), slices=len(parts), **spec))
    for one, memory in instance.taken:
        share = str(memory) if one.is_shareable else None
        objects.append(build.allocated(f"on-{one.node}", one.node, one.name, driver=one.driver, memory=share))
    return objects


def pod_templates(name, roles):
    """By role, and the ResourceClaimTemplates that they name."""
    pods, objects = {}, []
    for role, (claim, _) in roles.items():
        if claim.is_extended:
            pods[role] = template("100m", resources={EXTENDED: claim.requests[0][0].count})
            continue
        requests = [_request(f"q{number}", options) for number, options in enumerate(claim.requests)]
        constraints = [{"matchAttribute": ROOT}] if claim.same_root else []
        objects.append(build.claim_template(f"{name}-{role}", *requests, constraints=constraints))
        pods[role] = build.claiming(f"{name}-{role}", cpu="100m")
    return pods, objects


def gang_objects(name, roles):
    """The JobSet comes last."""
    pods, objects = pod_templates(name, roles)
    labelled = {role: pod | {"metadata": {"labels": {"gang": name}}} for role, pod in pods.items()}
    return [
        *objects,
        jobset(name, *(Role(role, labelled[role], count) for role, (_, count) in roles.items())),
    ]


def _device(one):
    return build.device(
        one.name,
        {ROOT: one.root, "model": one.model},
        str(MEMORY) if one.is_shareable else None,
        taints=[taint("broken")] if one.is_tainted else None,
        allowMultipleAllocations=one.is_shareable or None,
        consumesCounters=build.consuming("gpu", **{f"m{at}": 1 for at in one.slices}) if one.slices else None,
    )


def _request(name, options):
    written = [
        build.request(
            one.count or "All",
            *([f"device.attributes['{one.driver}'].model == '{one.model}'"] if one.model else []),
            of=one.driver,
            name=name,
            memory=one.memory and str(one.memory),
            tolerations=[{"key": "broken", "operator": "Exists"}] if one.tolerates else None,
        )
        for one in options
    ]
    return build.first_available(*written) if len(written) > 1 else written[0]


# The search


def _ways(claim, devices, taken):
    """Every way to serve the claim, in the order of `devices`: the first is kube-scheduler's."""

    def choices(options):
        for one in options:
            selected = [device for device in devices if one.selects(device)]
            for chosen in combinations(selected, one.count or len(selected)) if selected else ():
                if one.tolerates or not any(device.is_tainted for device in chosen):
                    yield [(device, one.memory or MEMORY) for device in chosen]

    for way in product(*map(choices, claim.requests)):
        added = [entry for entries in way for entry in entries]
        memory = Counter()
        for device, amount in (*taken, *added):
            memory.update(dict.fromkeys([device, *device.slices], amount))
        if max(memory.values()) <= MEMORY and not (claim.same_root and len({d.root for d, _ in added}) > 1):
            yield [*taken, *added]


def _on(instance, name, claims):
    """The node's devices, what is taken of them, and whether its device plugin has enough for these pods."""
    wanted = sum(claim.requests[0][0].count for claim in claims if claim.is_extended)
    devices = [one for one in instance.devices if one.node == name]
    return (
        devices,
        [entry for entry in instance.taken if entry[0] in devices],
        wanted <= instance.plugins.get(name, wanted),
    )


def _through_dra(instance, name, claims):
    return [claim for claim in claims if not (claim.is_extended and name in instance.plugins)]


def could_serve(instance, name, claims):
    """Whether any choice of the node's devices serves these pods."""
    devices, taken, has_enough = _on(instance, name, claims)

    def serve(waiting, taken):
        return not waiting or any(serve(waiting[1:], way) for way in _ways(waiting[0], devices, taken))

    return has_enough and serve(_through_dra(instance, name, claims), taken)


def always_serves(instance, name, waves):
    """Whether first fit serves these pods, in every order within a wave and every order of slices."""
    devices, taken, has_enough = _on(instance, name, [claim for wave in waves for claim in wave])
    orders = [sorted(devices, key=lambda one: parts.index(one.part)) for parts in permutations(range(2))]

    def serve(waiting, taken):
        ways = (next(_ways(waiting[0], order, taken), None) for order in orders) if waiting else ()
        return all(way is not None and serve(waiting[1:], way) for way in ways)

    arrivals = product(*(set(permutations(_through_dra(instance, name, wave))) for wave in waves))
    return has_enough and all(serve(sum(arrival, ()), taken) for arrival in arrivals)


def fewest_nodes(instance, serves):
    """Of any placement that `serves(node, claims)` accepts on each node. None if there is none."""
    known, best = {}, None
    roles = list(instance.roles.values())
    for spread in product(*(combinations_with_replacement(instance.nodes, count) for _, count in roles)):
        used = {name for names in spread for name in names}
        if best is not None and len(used) >= best:
            continue
        for name in used:
            claims = tuple(
                claim
                for (claim, _), names in zip(roles, spread, strict=True)
                for _ in range(names.count(name))
            )
            if (name, claims) not in known:
                known[name, claims] = serves(name, claims)
            if not known[name, claims]:
                break
        else:
            best = len(used)
    return best
