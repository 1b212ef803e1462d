"""A run's history as lines that a person can read and grep."""

from muster.api import keys
from muster.cache.writes import Write
from muster.core.events import Changed, Written
from muster.model.parking import SKIPPED
from muster.scheduling.requests import SolveRequest
from muster.workload.reports import LogRecord
from tests.simulation.scenario import START


class History:
    def __init__(self, api, write_line):
        """Without `write_line` it does nothing."""
        self._clock, self._write_line = api.clock, write_line
        if write_line:
            api.watch("", self._on_change)

    def fault(self, name, detail):
        if self._write_line:
            self._line("fault", f"{name}: {detail}")

    def received(self, process, events):
        for event in events if self._write_line else ():
            if isinstance(event, Changed):
                kind, key, obj = event.kind, event.key, event.obj
                text = f"sees {kind} {key[1]} {'v' + obj['metadata']['resourceVersion'] if obj else 'gone'}"
            elif isinstance(event, Written):
                text = f"hears {event.result.name} for {_named(event.write)}"
            else:
                text = "gets a solve's result" if hasattr(event, "request") else f"learns {event}"
            self._line(process.name, text)

    def acted(self, process, action):
        if not self._write_line:
            return
        if isinstance(action, Write):
            self._line(process.name, f"sends {_named(action)}: {_summary(action.kind, action.body)}")
        elif isinstance(action, SolveRequest):
            self._line(process.name, "asks for a solve")
        elif isinstance(action, LogRecord):
            self._line(process.name, f"logs {action.outcome} {action.key[1]}: {action.detail}")

    def landing(self, process, write):
        if self._write_line:
            self._line(process.name, f"reaches the API server with {_named(write)}")

    def _on_change(self, change):
        state = _summary(change.kind, change.new) if change.new else "gone"
        self._line(f"v{change.version}", f"{change.kind} {change.key[1]}: {state}")

    def _line(self, source, text):
        self._write_line(f"{self._clock.now - START:9.3f} {source:9} {text}")


def _named(write):
    return f"{write.verb} {write.kind} {write.key[1]} over v{write.version or 0}"


def _summary(kind, obj):
    metadata, spec, status = (obj.get(part) or {} for part in ("metadata", "spec", "status"))
    parts = [entry["type"] for entry in status.get("conditions") or () if entry["status"] == "True"]
    if kind == "Pod":
        parts = [status.get("phase"), "terminating" if "deletionTimestamp" in metadata else None]
        parts += [entry["reason"] for entry in status.get("conditions", ())]
        fields = {
            "gpus": (spec.get("containers") or [{}])[0]
            .get("resources", {})
            .get("requests", {})
            .get("nvidia.com/gpu"),
            "plan": (metadata.get("labels") or {}).get("muster.dev/plan"),
            "gates": len(spec.get("schedulingGates") or ()),
            "pin": (spec.get("nodeSelector") or {}).get("kubernetes.io/hostname"),
            "node": spec.get("nodeName"),
            "nominated": status.get("nominatedNodeName"),
        }
    elif kind == "Workload":
        parts += [
            f"check {check['state']} {check['message']!r}" for check in status.get("admissionChecks", ())
        ]
        given = (status.get("admission") or {}).get("podSetAssignments", ())
        fields = {
            "reclaimable": status.get("reclaimablePods"),
            "inactive": spec.get("active") is False,
            "parked": (metadata.get("labels") or {}).get(keys.PARKED),
            "parking": (metadata.get("annotations") or {}).get(keys.PARKING),
            "queue": spec.get("queueName"),
            "priority": spec.get("priority"),
            "counts": [pod_set["count"] for pod_set in spec.get("podSets", ())],
            "skips": SKIPPED in str(spec),
            "given": [(entry["count"], *set(entry["flavors"].values())) for entry in given],
        }
    elif kind == "Placement":
        fields = {name: spec.get(name) for name in ("plan", "revision", "started", "problems", "hold")}
        fields |= {pod_set["name"]: ",".join(pod_set["nodes"]) for pod_set in spec.get("podSets", ())}
    else:
        fields = {name: spec.get(name) for name in ("suspend", "unschedulable", "parallelism")}
        fields["lowered"] = (metadata.get("annotations") or {}).get(keys.LOWERED)
        fields |= {name: status.get(name) for name in ("active", "succeeded")}
    return " ".join([*filter(None, parts), *(f"{name}={value}" for name, value in fields.items() if value)])
