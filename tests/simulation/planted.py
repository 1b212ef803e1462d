"""Bugs to plant in the core, each of which the simulation must find. Most undo the mending of a real race."""

import ast
import inspect
import pkgutil
import textwrap
from contextlib import ExitStack, contextmanager
from typing import NamedTuple


class Edit(NamedTuple):
    function: str
    old: str
    """Must occur once in the function, as `ast.unparse` spells it."""
    new: str


class Bug(NamedTuple):
    edits: list[Edit]
    found_as: str
    seed: int
    """One that finds it. The test scans for another if the core or the models have changed too much."""
    stress: tuple[str, ...] = ()
    """What its runs have more of, so that most seeds find it."""


_CARRY_OUT = "muster.core.workloads:Workloads._carry_out"
_OTHER_VERSIONS = "muster.workload.placements:other_versions"
_BOOKINGS = "muster.capacity.bookings:bookings"

BUGS = {
    "room-freed-at-evicted": Bug(
        [
            Edit(
                "muster.workload.placements:is_in_force",
                "is_being_lost(info.workload, spec.reservation)",
                "False",
            )
        ],
        "Double booking",
        5,
        ("_evict_unseen_pods",),
    ),
    "late-placement-write-ignored": Bug(
        [Edit("muster.workload.placements:in_doubt", "if pending else ()", "if False else ()")],
        "Double booking",
        5,
        ("Placement write",),
    ),
    "lost-answer-taken-for-failure": Bug(
        [
            Edit(
                "muster.core.outbox:Outbox.free",
                "return due",
                "return [target in self._failures and self._forget(target) or target for target in due]",
            )
        ],
        "Double booking",
        5,
        ("Placement write",),
    ),
    "room-freed-while-placement-is-refused": Bug(
        [Edit(_OTHER_VERSIONS, "stored_for(cache, info.workload), *", "None, *")], "Double booking", 5
    ),
    "pin-in-flight-not-booked": Bug(
        [Edit("muster.cache.pods:ManagedPods.location", "if sent else", "if False else")],
        "Double booking",
        5,
    ),
    "ended-plans-pinned-pod-not-booked": Bug(
        [Edit(_BOOKINGS, "if now < lapses_at:", "if pod in with_slot:")], "Double booking", 5
    ),
    "discarded-pod-not-booked": Bug(
        [Edit(_BOOKINGS, "pod.may_be_bound and", "pod.may_be_bound and (not pod.discarded) and")],
        "Double booking",
        15,
        ("pin",),
    ),
    "solve-not-verified-again": Bug(
        [
            Edit(
                "muster.workload.admission:accept",
                "(problems := violations(",
                "(problems := [] and violations(",
            ),
            Edit("muster.workload.admission:accept", "yielding and violations(", "[] and violations("),
            Edit("muster.workload.admission:_vetted", " or violations(", " or [] and violations("),
        ],
        "Double booking",
        5,
        ("late solve",),
    ),
    "new-leader-books-nothing": Bug(
        [
            Edit(
                "muster.core.cycle:Core._take_over",
                "[*self.state.workloads, *in_order_of_holds(cache)]",
                "[]",
            )
        ],
        "Ledger differs from a rebuild",
        5,
    ),
    "duplicated-pod-released": Bug(
        [Edit("muster.workload.running:_release_surplus", "task_of(pod) not in with_slot", "True")],
        "Released unpinned",
        5,
        ("duplicate",),
    ),
    "ended-plans-gated-pod-released": Bug(
        [Edit("muster.workload.orphans:release", "if info and (", "if False and (")],
        "Released unpinned",
        5,
        ("_make_pod_after_eviction",),
    ),
    "ready-before-placement-is-stored": Bug(
        [
            Edit("muster.workload.admission:planned", "write_for(state, info)[1]", "False"),
            Edit("muster.workload.admission:planned", "decision.after_placement +=", "decision.writes +="),
        ],
        "Ready without a Placement",
        5,
    ),
    "pin-before-repair-is-stored": Bug(
        [
            Edit(
                "muster.workload.pinning:Pinning._pin", "write_for(decision.state, decision.info)[1]", "False"
            ),
            Edit("muster.workload.pinning:Pinning._pin", "after_placement.append", "writes.append"),
        ],
        "Pinned without a Placement",
        5,
    ),
    "eviction-before-hold-is-stored": Bug(
        [Edit(_CARRY_OUT, "decision.evictions if is_clear else ()", "decision.evictions")],
        "Evicted without a stored hold",
        15,
    ),
    "deadlines-in-memory": Bug(
        [Edit("muster.workload.recovery:recovered", "problems=since", "problems={}")],
        "Not finished",
        30,
        ("pin",),
    ),
    "ended-pods-slot-not-booked": Bug(
        [Edit("muster.core.cycle:Core._take_in", "before.stands_like(after)", "before.node")],
        "Ledger differs from a rebuild",
        5,
    ),
    "failed-write-not-sent-again": Bug(
        [Edit("muster.core.outbox:Outbox.answered", "now + seconds", "math.inf")],
        "Not finished",
        5,
    ),
    "parked-without-the-label": Bug(
        [Edit("muster.cache.steering:park", "keys.PARKED: 'true'", "")], "Unmarked change", 5
    ),
    "pause-taken-for-parking": Bug(
        [Edit("muster.cache.checks:is_paused", "is_deactivated(workload)", "False")], "Pause undone", 5
    ),
    "webhook-parks-nothing": Bug(
        [Edit("muster_webhooks.parking:review", "_could_preempt(", "False and _could_preempt(")],
        "Preempted by Kueue",
        15,
    ),
    "lowered-job-not-restored": Bug(
        [Edit("muster.cache.steering:restore", "job.parallelism == job.lowered[1]", "False")],
        "Edit undone",
        5,
    ),
    "booked-claims-not-counted": Bug(
        [
            Edit(
                "muster.capacity.ledger:Ledger.set",
                "self._cluster.add(booking.node_pod)",
                "from dataclasses import replace; self._cluster.add(replace(booking.node_pod, "
                "shape=replace(booking.shape, device_claims=(), requests=type(booking.shape.requests)("
                "{name: n for name, n in booking.shape.requests.items() if 'nic' not in name}))))",
            )
        ],
        "Device given twice",
        35,
        ("devices",),
    ),
    "parked-gangs-not-woken": Bug(
        [Edit("muster.core.waking:Waking.round", "if not self._lines:", "if True:")],
        "Left parked",
        1,
        ("load",),
    ),
}


@contextmanager
def planted(name):
    """Swaps the code of the bug's functions, so that it reaches every module that has imported them."""
    sources = {}
    for function, old, new in BUGS[name].edits:
        source = sources.get(function) or _source_of(function)
        if source.count(old) != 1:
            raise LookupError(f"the bug {name} needs {old!r} once in {function}, which is:\n{source}")
        sources[function] = source.replace(old, new)
    with ExitStack() as undoing:
        for path, source in sources.items():
            function, defined = pkgutil.resolve_name(path), {}
            exec(compile(source, f"<{name}>", "exec"), function.__globals__, defined)
            undoing.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = defined[function.__name__].__code__
        yield


def _source_of(path):
    return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(pkgutil.resolve_name(path)))))
