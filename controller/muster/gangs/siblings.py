"""The other gangs that a gang asks to be spread away from, such as a LeaderWorkerSet's other replicas."""

from collections.abc import Mapping, Sequence

from muster.gangs.groups import is_extra
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.model.gang import GangSpread
from muster.model.podrules import PodQuery
from muster.model.selectors import Selector
from muster.model.shape import PodShape
from muster.model.wishes import LevelCheck, read_spreads
from muster.model.workload import Workload


def spreads_of(
    workload: Workload,
    notes: Mapping[str, Fields],
    shapes: Mapping[str, Sequence[PodShape]],
    check: LevelCheck,
) -> tuple[GangSpread, ...]:
    """What any podSet asks for holds for the whole gang. A group's extra pod is no gang of its own."""
    is_replica = any(owner.kind == "LeaderWorkerSet" for owner in workload.owners)
    wishes = [wish for own in notes.values() for wish in read_spreads(own, check, is_replica=is_replica)]
    if not wishes or is_extra(workload):
        return ()
    spreads, pods = [], [shape for own in shapes.values() for shape in own]
    for label, level, required in dict.fromkeys(wishes):
        values = {shape.labels[label] for shape in pods if label in shape.labels}
        if len(values) > 1 or not all(label in shape.labels for shape in pods):
            raise InputError(
                f"it is spread by the label {label}, so all its pods need one value of that label"
            )
        for value in values:
            query = PodQuery(Selector.of({label: value}), (workload.namespace,))
            spreads.append(GangSpread(query, level, required))
    return tuple(spreads)
