"""Say why a job has its queue and its nodes, or why it waits and what would unblock it."""

import argparse
import json
import shutil
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from muster.classify.known import KINDS as JOB_KINDS
from muster.cli.documents import Document, add_file_arguments
from muster.cli.live import ask_cluster, placed, plurals, read_for_plan, refuse_both_sources
from muster.cli.manifests import read_manifests
from muster.cli.submission import as_submitted, directory_of
from muster.explain.family import Lineage, NotFound
from muster.explain.story import JobState, Permissions, Story
from muster.explain.telling import TOLD_IN_FULL, tell, waits
from muster.kube import resources
from muster.kube.client import Resource
from muster.kube.connection import context_namespace
from muster.kube.options import add_kueue_config_argument, add_user_arguments
from muster.kube.reading import Reading
from muster.model.errors import InputError
from muster.model.fields import Json
from muster.model.text import printable
from muster.offline.manifests import Manifests
from muster.offline.snapshot import KINDS, cut_down
from muster.view.text import wrap

_JOBS = [
    Resource(version, kind, f"{kind.lower()}s", namespaced=True)
    for version, kinds in {
        "apps/v1": "Deployment StatefulSet",
        "batch/v1": "Job CronJob",
        "jobset.x-k8s.io/v1alpha2": "JobSet",
        "leaderworkerset.x-k8s.io/v1": "LeaderWorkerSet",
        "kubeflow.org/v1": "JAXJob PaddleJob PyTorchJob TFJob XGBoostJob",
        "kubeflow.org/v2beta1": "MPIJob",
        "trainer.kubeflow.org/v1alpha1": "TrainJob",
        "ray.io/v1": "RayCluster RayJob RayService",
        "sparkoperator.k8s.io/v1beta2": "SparkApplication",
        "workload.codeflare.dev/v1beta2": "AppWrapper",
    }.items()
    for kind in kinds.split()
]
_BESIDE_THEM = ("Workload", "Pod", "Placement", "LocalQueue", "Event")
_SETTINGS = ("Node", "ClusterQueue", "ResourceFlavor", "AdmissionCheck", "PlacementPolicy", "QueuePolicy")
_WIDEST = 120
_HEADINGS = {
    JobState.STARTING: "Why these nodes, and why it does not run yet",
    JobState.FAILING: "Why these nodes, and what fails",
    JobState.PARTLY_RUNNING: "Why these nodes, and why not all of it runs",
    JobState.ADMITTED: "Why these nodes",
    JobState.RUNNING: "Why these nodes",
    JobState.FINISHED: "How it ended",
    JobState.NOT_SUBMITTED: "What would happen",
    JobState.NOT_QUEUED: "Why it is not queued",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "job",
        metavar="JOB",
        help="NAME or KIND/NAME of a job, pod, group or Workload, or a Spark application's name",
    )
    parser.add_argument(
        "-n", "--namespace", help="default: the context's, or with -f the one that has the job"
    )
    add_file_arguments(parser, required=False)
    add_user_arguments(parser)
    add_kueue_config_argument(parser)
    parser.epilog = "Exits 0 if the job was found, whatever its state, and 2 if not."


def run(args: argparse.Namespace) -> int:
    refuse_both_sources(args)
    story = _from_files(args) if args.files else _from_cluster(args)
    if args.output == "json":
        print(json.dumps(_as_json(story), indent=2))
    else:
        print(_as_text(story, min(shutil.get_terminal_size((_WIDEST, 24)).columns, _WIDEST)))
    return 0


def _from_files(args: argparse.Namespace) -> Story:
    documents = read_manifests(args.files, args.validate)
    manifests = Manifests(as_submitted(documents, refusing=False), time.time())
    family = Lineage(manifests, args.namespace).family(args.job)
    kinds = {*KINDS, *(kind.partition(".")[0] for kind in JOB_KINDS)} - {
        document.kind for document in documents
    }
    return tell(manifests, family, directory_of(documents), Permissions(kinds, from_files=True), time.time)


def _from_cluster(args: argparse.Namespace) -> Story:
    namespace = args.namespace or context_namespace(args.kubeconfig, args.context)

    async def read(reading: Reading) -> Story:
        own = await reading.list([*_JOBS, *(resources.BY_KIND[kind] for kind in _BESIDE_THEM)], namespace)
        if resources.WORKLOADS in reading.forbidden:
            advice = "" if args.namespace else "; name yours with -n"
            raise InputError(f"you may not list workloads in the namespace {namespace}{advice}")
        unread = reading.forbidden & set(_JOBS)
        own += filter(None, [await reading.get(resources.NAMESPACES, namespace)])
        objects = await reading.list([resources.BY_KIND[kind] for kind in _SETTINGS], keep=cut_down) + own
        manifests, hidden = (
            Manifests(placed(objects), time.time()),
            {resource.kind for resource in reading.forbidden},
        )
        try:
            family = Lineage(manifests, namespace).family(args.job)
        except NotFound as miss:
            if unread:
                raise InputError(f"{miss} (you may not list {plurals(unread)})") from None
            raise
        if "Node" not in hidden and waits(manifests, family):
            reading.forbidden.clear()
            objects = await read_for_plan(reading, args.kueue_config) + own
            manifests = Manifests(placed(objects), time.time())
            hidden |= {
                Permissions.everywhere(r.kind) if r.kind in _BESIDE_THEM else r.kind
                for r in reading.forbidden
            }
        directory = directory_of([Document(dict(obj), obj["kind"], at) for at, obj in placed(objects)])
        return tell(manifests, family, directory, Permissions(hidden, from_files=False), time.time)

    return ask_cluster(args, read)


def _as_json(story: Story) -> Json:
    queueing = story.queueing
    workloads: list[dict[str, Any]] = [
        {
            "name": chapter.workload,
            "state": chapter.state.value,
            "parked": chapter.is_parked,
            "expectedStart": chapter.expected_start,
            "latestStart": chapter.latest_start,
            "podSets": [{"name": name, "nodes": nodes} for name, nodes in chapter.nodes.items()],
            "why": chapter.why,
            "unblock": chapter.unblock,
        }
        for chapter in story.chapters
    ]
    return {
        "kind": story.kind,
        "namespace": story.namespace,
        "name": story.name,
        "class": queueing.workload_class,
        "state": story.chapters[0].state.value,
        "queue": {
            "localQueue": queueing.local_queue,
            "clusterQueue": queueing.cluster_queue,
            "rule": queueing.rule,
            "why": queueing.why,
        },
        "workloads": workloads,
        "notSeen": story.not_seen,
    }


def _as_text(story: Story, width: int) -> str:
    def section(heading: str, lines: Sequence[str]) -> list[str]:
        items = (part for line in lines for part in wrap(f"- {printable(line)}", max(width, 30) - 2, "  "))
        return (
            ["", *wrap(printable(heading), max(width, 30)), *(f"  {item}" for item in items)] if lines else []
        )

    chapters, several = story.chapters, len(story.chapters) > 1
    states = Counter(chapter.state.value for chapter in chapters)
    summary = ", ".join(f"{count} {state}" if several else state for state, count in states.items())
    lines = wrap(printable(f"{story.kind} {story.namespace}/{story.name}: {summary}"), max(width, 30))
    lines += section("Why this queue" if story.queueing.local_queue else "What it is", story.queueing.why)
    for chapter in chapters[:TOLD_IN_FULL]:
        which = f" (Workload {chapter.workload})" if several else ""
        lines += section(_HEADINGS.get(chapter.state, "Why not yet") + which, chapter.why)
        lines += section("What would unblock it", chapter.unblock)
    if len(chapters) > TOLD_IN_FULL:
        lines += section("Not shown", [f"The other {len(chapters) - TOLD_IN_FULL:,}: see -o json."])
    return "\n".join(lines + section("Could not see", story.not_seen))
