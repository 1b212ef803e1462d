"""The latest starts, where time limits make them sure.

An earlier gang may start wherever it fits first, also on the nodes that a later one holds. So a gang is sure
of its start only once its own room is free, and every earlier gang that could be in its way has ended.
"""

import math
from collections.abc import Mapping

import numpy as np

from muster.cache.writes import Key
from muster.capacity.holds import FIRST
from muster.model.cluster import Cluster
from muster.quota.queues import FlavorResource, QueueTree
from muster.quota.usage import Quota
from muster.timetable.entries import Way
from muster.timetable.outlook import Outlook
from muster.timetable.vacancies import Vacancies

_SLACK_SECONDS = 60
"""For the controllers to see an end and bring about the start. The time is then rounded up to as much."""


def latest_starts(
    cluster: Cluster,
    outlook: Outlook,
    ways: Mapping[Key, tuple[Way, ...]],
    vacancies: Vacancies,
    queues: QueueTree,
) -> dict[Key, float]:
    empty = Quota(queues, {})
    found: dict[Key, float] = {}
    left = {key for key, hold in outlook.holds.items() if hold.starts_by and hold.nodes}
    nodes_busy = np.zeros(len(cluster.nodes))
    """By row, when the earlier gangs that could use it are sure to have ended."""
    quota_busy: dict[tuple[str, FlavorResource], float] = {}
    # One that stands behind it because it would borrow comes first again once it need not.
    for entry, position in sorted(outlook.entries, key=lambda one: (-one[1].priority, one[1].queued)):
        if not left:
            break
        key, latest = entry.key, math.inf
        pool = vacancies.pool(*(way.need for way in ways[key]))
        hold, own = outlook.holds.get(key), queues.queues.get(entry.queue)
        # One that borrows, or may come to have had more than its share, can be overtaken by any that comes.
        is_first = position.standing == FIRST and not (own and own.orders_by_usage)
        if key in left and hold and hold.starts_by and hold.assignment and is_first:
            # Later jobs may take all the quota that is spare now, if the nodes have room for that much.
            usage = hold.assignment.usage
            at_worst = {
                name: usage[name] + int(cluster.allocatable(name[1]).sum(dtype=float)) for name in usage
            }
            short = empty.shortfall(entry.queue, at_worst)
            rivals = [
                end
                for (queue, name), end in quota_busy.items()
                if name in short and queues.share_quota(queue, entry.queue)
            ]
            due = max(hold.starts_by, nodes_busy[pool].max(initial=0), *rivals)
            if due + 2 * _SLACK_SECONDS < hold.expires:
                latest = found[key] = (math.ceil(due / _SLACK_SECONDS) + 1) * _SLACK_SECONDS
        left.discard(key)
        end = latest + entry.run.longest
        nodes_busy[pool] = np.maximum(nodes_busy[pool], end)
        for way in ways[key]:
            for name in way.assignment.usage:
                quota_busy[entry.queue, name] = max(end, quota_busy.get((entry.queue, name), 0))
    return found
