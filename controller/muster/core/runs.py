"""Keeps the state's tables of what runs, and of how long such jobs take."""

from muster.api.keys import WorkloadClass
from muster.cache.writes import Key
from muster.capacity.runs import run_of
from muster.model.errors import InputError
from muster.workload.decision import class_of
from muster.workload.info import WorkloadInfo
from muster.workload.state import ClusterState


def follow_run(state: ClusterState, key: Key, old: WorkloadInfo | None, new: WorkloadInfo | None) -> None:
    """A job counts as having ended when it finishes, or is deleted while it runs."""
    if old and new and _run_state(old) == _run_state(new):
        return
    run = state.runs.pop(key, None)
    state.node_ends.set(key)
    if new is None:
        if run and old and not old.is_leaving:
            state.run_times.add(run, state.now)
        return
    try:
        if finished := new.workload.conditions.get("Finished"):
            state.run_times.add(
                run or run_of(new.workload), finished.timestamp("lastTransitionTime") or state.now
            )
        elif _has_room(new) and class_of(state, new) is WorkloadClass.BATCH:
            run = state.runs[key] = run_of(new.workload)
            nodes = (
                {node for one in new.assumed.spec.pod_sets for node in one.nodes if node}
                if new.assumed
                else ()
            )
            state.node_ends.set(key, nodes, state.now + state.run_times.remaining(run, state.now))
    except InputError:  # its own decision says so
        return


def _has_room(info: WorkloadInfo) -> bool:
    is_clearing = info.hold is not None and info.hold.clears
    return is_clearing or (info.quota is not None and bool(info.assumed or info.workload.admitted_at))


def _run_state(info: WorkloadInfo) -> object:
    workload = info.workload
    is_finished = "Finished" in workload.conditions
    return is_finished or (
        _has_room(info),
        bool(info.assumed),
        workload.admitted_at,
        workload.seconds_allowed,
    )
