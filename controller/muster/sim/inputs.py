"""Nodes and jobs, read from CSV files."""

import math
import re
from dataclasses import dataclass, replace

from muster.api import keys
from muster.model.demand import GPU_PRODUCT
from muster.model.errors import InputError
from muster.model.frozen import FrozenMap
from muster.model.gang import MOST_PODS
from muster.model.levels import Levels
from muster.model.node import Node
from muster.model.resources import PODS
from muster.sim.cells import Cells, are_day_numbers
from muster.sim.sheet import Row, Sheet

GPU = "nvidia.com/gpu"
WHOLE = 1000
"""One GPU, in thousandths."""
_ASSUMED_GPUS = 8
_ASSUMED_PODS = 110

_AMOUNTS = {
    "cpu_milli": ("millicores",),
    "cpu": ("cpus", "cores", "vcpu", "vcpus", "num_cpu"),
    "memory_mib": ("mem_mib",),
    "memory_gib": ("mem_gib",),
}
_GPUS = ("gpus", "gpu", "num_gpu", "num_gpus", "gpu_count", "gpu_num", "accelerators", GPU, "amd.com/gpu")
_LEVELS = {"region": (), "zone": (), "spine": ("dsw",), "block": ("psw",), "rack": ("asw",)}
_LABELS = {"region": keys.REGION, "zone": keys.ZONE, "model": GPU_PRODUCT}
_NODE_COLUMNS = {
    "name": ("sn", "node", "node_name", "host", "hostname", "ip"),
    "gpu": _GPUS,
    **_AMOUNTS,
    "model": ("gpu_model", "gpu_type"),
    **_LEVELS,
}
_POD_COLUMNS = {
    "name": ("job_id", "job", "job_name", "id", "pod"),
    "num_gpu": _GPUS,
    **_AMOUNTS,
    "gpu_spec": ("model", "gpu_model", "gpu_type"),
    "pods": ("workers", "replicas"),
    "required_topology": (),
}
_TRACE_COLUMNS = _POD_COLUMNS | {
    "submission_time": ("submit_time", "submit", "submitted", "creation_time", "arrival", "arrival_time"),
    "duration": ("duration_seconds", "run_time", "elapsed"),
    "deletion_time": (),
    "priority": (),
    "time_limit": (),
}
# A column that is nearly known would otherwise be dropped in silence, and its amounts with it.
_UNITLESS = re.compile(r"(memory|mem|ram)(\W|_|$)|cpus?(\W|_|$)|gpus?\W", re.I)
_LOWEST_PRIORITY = -(2**31)
_MAY_COUNT_GPUS = re.compile(r"^[^.]*gpu|/gpu(\.count)?$", re.I)


@dataclass(frozen=True, slots=True)
class Ask:
    """What a job needs: equal pods, each with this much."""

    gpus: int
    cpu: int = 0
    memory: int = 0
    pods: int = 1
    models: tuple[str, ...] = ()
    level: str = ""
    """The level at which one domain must hold all of the pods."""
    share: int = WHOLE
    """How much of each of its GPUs a pod takes."""


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    name: str
    ask: Ask
    submitted: float = 0.0
    duration: float = math.inf
    priority: int = 0
    time_limit: float = math.inf
    place: str = ""
    """The file and row, for errors."""

    @property
    def gpus(self) -> int:
        return self.ask.gpus * self.ask.pods

    @property
    def thousandths(self) -> int:
        return self.gpus * self.ask.share


def in_gpus(thousandths: int) -> float:
    """A whole number where it is one."""
    return thousandths / WHOLE if thousandths % WHOLE else thousandths // WHOLE


def read_nodes(name: str, data: bytes) -> tuple[list[Node], Levels]:
    """The nodes, and the topology levels that the file has columns for."""
    sheet = Sheet(name, data, _NODE_COLUMNS)
    sheet.require("name")
    cells = _cells_of(sheet, "gpu", *_AMOUNTS)
    labelled = [
        column for column in sheet.positions if column in _LEVELS or column == "model" or "/" in column
    ]
    if "gpu" not in sheet and any(map(_MAY_COUNT_GPUS.search, sheet.titles)):
        sheet.require("gpu")
    nodes: dict[str, Node] = {}
    for row in sheet.rows:
        if (node := row.read("name", str)) in nodes:
            raise row.error("name", f"{node!r} is listed twice")
        cpu, memory = _compute(row, cells)
        gpus = row.read("gpu", lambda text: _count(cells, text, 0), 0) if "gpu" in sheet else _ASSUMED_GPUS
        amounts = {"cpu": cpu, "memory": memory, GPU: gpus, PODS: _ASSUMED_PODS}
        labels = {_LABELS.get(column, column): row.text(column) for column in labelled} | {
            keys.HOSTNAME: node
        }
        nodes[node] = Node(
            node,
            FrozenMap({key: value for key, value in labels.items() if value}),
            FrozenMap({key: amount for key, amount in amounts.items() if amount}),
        )
    return list(nodes.values()), tuple(_LABELS.get(level, level) for level in _LEVELS if level in sheet)


def read_pods(name: str, data: bytes, *, whole_gpus: bool = False) -> list[Job]:
    """With `whole_gpus`, part of a GPU is rounded up."""
    sheet = Sheet(name, data, _POD_COLUMNS | {"gpu_milli": ()})
    sheet.require("num_gpu")
    cells = _cells_of(sheet, "num_gpu", "pods", *_AMOUNTS)
    jobs = [_job(row, cells, None) for row in sheet.rows]
    if whole_gpus:
        return jobs
    return [_with_share(job, row, cells) for job, row in zip(jobs, sheet.rows, strict=True)]


def _with_share(job: Job, row: Row, cells: Cells) -> Job:
    if job.gpus != 1:
        return job
    share = row.read("gpu_milli", cells.rounded_up, 0) or round(row.read("num_gpu", cells.number) * WHOLE)
    return replace(job, ask=replace(job.ask, share=min(max(share, 1), WHOLE)))


def read_trace(name: str, data: bytes, node_gpus: int) -> list[Job]:
    """In order of submission, from 0. A job that does not give its pods is cut into the fewest that fit."""
    sheet = Sheet(name, data, _TRACE_COLUMNS)
    sheet.require("num_gpu")
    times = (sheet.require("submission_time"), sheet.require("duration", "deletion_time"), "time_limit")
    cells = _cells_of(sheet, "num_gpu", "pods", "priority", *times, *_AMOUNTS)
    if are_day_numbers([*sheet.texts("submission_time")]):
        problem = "looks like a spreadsheet's day number; format the column as a date and time"
        raise sheet.rows[0].error("submission_time", problem)
    jobs = []
    for row in sheet.rows:
        submitted = row.read("submission_time", cells.moment)
        if "duration" in sheet:
            duration = row.read("duration", cells.seconds)
        elif (duration := row.read("deletion_time", cells.moment) - submitted) < 0:
            raise row.error("deletion_time", "is before the job was submitted")
        limit = row.read("time_limit", cells.seconds, math.inf) or math.inf
        if (priority := row.read("priority", cells.integer, 0)) < _LOWEST_PRIORITY:
            raise row.error("priority", f"is below {_LOWEST_PRIORITY:,}, the lowest in Kubernetes")
        timing = (submitted, min(duration, limit), priority, limit)
        job = _job(row, cells, node_gpus)
        jobs.append(Job(job.name, job.ask, *timing, job.place))
    jobs.sort(key=lambda job: job.submitted)
    return [replace(job, submitted=job.submitted - jobs[0].submitted) for job in jobs]


def _cells_of(sheet: Sheet, *columns: str) -> Cells:
    for at, title in enumerate(sheet.titles):
        if at not in sheet.positions.values() and _UNITLESS.match(title):
            kind = title[:1].lower().replace("r", "m")
            known = [
                column for column in (*_AMOUNTS, "gpu", "num_gpu") if column.removeprefix("num_")[0] == kind
            ]
            if not any(column in sheet for column in known):
                wanted = " or ".join(column for column in known if column in columns)
                raise InputError(f"{sheet.name}: column {title}: its unit is not known; call it {wanted}")
    return Cells(sheet.texts(*columns), sheet.delimiter)


def _job(row: Row, cells: Cells, node_gpus: int | None) -> Job:
    gpus = math.ceil(row.read("num_gpu", cells.number))
    pods = row.read("pods", lambda text: _count(cells, text, 1), 0)
    if pods and gpus % pods:
        raise row.error("num_gpu", f"is the whole job's, and {gpus} cannot be split evenly over {pods} pods")
    pods = pods or max(math.ceil(gpus / node_gpus) if node_gpus else 1, 1)
    if pods > MOST_PODS:
        raise row.error("pods" if row.text("pods") else "num_gpu", f"makes more than {MOST_PODS:,} pods")
    models = tuple(sorted({model.strip() for model in row.text("gpu_spec").split("|")} - {""}))
    ask = Ask(math.ceil(gpus / pods), *_compute(row, cells), pods, models, row.text("required_topology"))
    return Job(row.text("name") or f"row-{row.number}", ask, place=f"{row.sheet.name}: row {row.number}")


def _compute(row: Row, cells: Cells) -> tuple[int, int]:
    """Millicores and bytes; 0 if the file has no such column."""

    def amount(small: str, large: str, ratio: int) -> int:
        if small in row.sheet:
            return row.read(small, cells.rounded_up)
        if large in row.sheet:
            return math.ceil(round(row.read(large, cells.number) * ratio, 6))
        return 0

    return amount("cpu_milli", "cpu", 1000), amount("memory_mib", "memory_gib", 1024) * 2**20


def _count(cells: Cells, text: str, least: int) -> int:
    if not least <= (count := cells.integer(text)) <= 10**6:
        raise ValueError(f"is not between {least} and 1,000,000")
    return count
