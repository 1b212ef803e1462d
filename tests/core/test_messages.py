import pytest

from muster.scheduling.wording import UNRESOLVABLE
from muster.workload.messages import brief

HEAD = "No room: needs 3 pods (1 cpu a pod), but there is room for 2"


@pytest.mark.parametrize(
    ("rest", "kept"),
    [
        ("7 of 9 nodes do not match its nodeSelector; it fits with 2 pods", ""),
        ("holding 3 nodes (a, b, c), which will be free by 2027-01-01T00:00:00Z", "; holding 3 nodes"),
        (
            f"1 of 3 nodes have host port 80 in use; it fits with 2 pods; {UNRESOLVABLE}",
            f"; some nodes have host port 80 in use; {UNRESOLVABLE}",
        ),
        (
            "room on 1 node is held for web/a (jobs may use it); room on 2 nodes is held for ml/b",
            "; room on 1 node is held for work of another namespace",
        ),
        ("preempting ml/a, ml/b to start on 1 node (n)", "; preempting ml/a, ml/b to start on 1 node"),
        (
            "preempting ml/a, ml2/b to start on 1 node",
            "; preempting ml/a and work of another namespace to start on 1 node",
        ),
        (
            "moving ml/a, ml/b, ml/c and 9 more to start on 1 node",
            "; moving ml/a and others to start on 1 node",
        ),
        (
            "web/a comes first, and needs the quota",
            "; work of another namespace comes first, and needs the quota",
        ),
    ],
)
def test_a_reason_is_cut_down_to_what_its_namespace_needs_and_may_know(rest, kept):
    assert brief(f"{HEAD}; {rest}", "ml") == HEAD + kept == brief(HEAD + kept, "ml")
