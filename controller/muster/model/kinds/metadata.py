"""Every place in a workload where people write labels and annotations, and the pods that each is about."""

from collections.abc import Iterator
from dataclasses import dataclass

from muster.model.fields import Fields, Json
from muster.model.kinds.readers import templates_of
from muster.model.kinds.template import Path, Place, kind_of

TRAIN_JOB = "TrainJob.trainer.kubeflow.org"
_ANNOTATIONS: Path = ("metadata", "annotations")


@dataclass(frozen=True, slots=True)
class PodTemplate:
    annotations: Path
    """Where an annotation is written for the pods to get it."""
    template: Fields


@dataclass(frozen=True, slots=True)
class Metadata:
    labels: Fields
    annotations: Fields
    templates: tuple[PodTemplate, ...]
    """Those within it. Empty if the pods are described in another object."""

    def entries(self) -> Iterator[tuple[Fields, str]]:
        """Each key, with the labels or annotations that have it."""
        for fields in (self.annotations, self.labels):
            yield from ((fields, str(key)) for key in fields.raw if key in fields)


def metadata_of(obj: Json) -> list[Metadata]:
    """Innermost first: a pod template's, that of the Job template around it, and last the object's own."""
    root, kind = Place(Fields(obj)), kind_of(obj)
    within: dict[Path, list[PodTemplate]] = {(): []}
    found: list[Metadata] = []
    for path, template in _pod_templates(root):
        within.setdefault(path, []).append(template)
        for depth, step in enumerate(path):
            if isinstance(step, str):
                templates = within.setdefault(path[:depth], [])
                if kind != TRAIN_JOB:  # its patches need not cover all of its pods
                    templates.append(template)
        if "SparkApplication" in kind:
            within[*path, "template"] = [template]
            found.append(_spark_settings(_at(root, path[:-1]), template, str(path[-1])))
    for path in sorted(within, key=len, reverse=True):
        parent = _at(root, path)
        # Spark's roles and Ray's groups have labels with no `metadata` around them.
        for fields in (parent["metadata"], parent):
            found.append(Metadata(fields["labels"], fields["annotations"], tuple(within[path])))
    return [metadata for metadata in found if metadata.labels or metadata.annotations]


def pod_templates(obj: Json) -> list[PodTemplate]:
    """Those that can be written to."""
    return [template for _, template in _pod_templates(Place(Fields(obj)))]


def _pod_templates(root: Place) -> Iterator[tuple[Path, PodTemplate]]:
    kind = kind_of(root.fields.raw)
    for patch in _trainer_patches(root["spec"]) if kind == TRAIN_JOB else ():
        yield patch.path, PodTemplate((*patch.path, *_ANNOTATIONS), patch.fields)
    for role in templates_of(root.fields.raw):
        if not role.made_up:
            yield role.path, PodTemplate((*role.path, *_ANNOTATIONS), role.template)
        elif "SparkApplication" in kind:
            yield role.path, PodTemplate((*role.path, "annotations"), role.template)


def _trainer_patches(spec: Place) -> Iterator[Place]:
    yield from spec.each("podTemplateOverrides")
    for patch in spec.each("runtimePatches"):
        for job in patch["trainingRuntimeSpec"]["template"]["spec"].each("replicatedJobs"):
            yield job["template"]["spec"]["template"]


def _spark_settings(spec: Fields, template: PodTemplate, role: str) -> Metadata:
    """What `sparkConf` puts on a role's pods. Kueue does not read it."""
    settings = spec["sparkConf"]

    def under(prefix: str) -> Fields:
        own = {str(key): value for key, value in settings.raw.items() if str(key).startswith(f"{prefix}.")}
        return Fields({key[len(prefix) + 1 :]: own[key] for key in own}, f"{settings.path}.{prefix}")

    prefix = f"spark.kubernetes.{role}"
    return Metadata(under(f"{prefix}.label"), under(f"{prefix}.annotation"), (template,))


def _at(root: Place, path: Path) -> Fields:
    place = root
    for step, following in zip(path, (*path[1:], ""), strict=False):
        if isinstance(step, str):
            place = place.each(step)[following] if isinstance(following, int) else place[step]
    return place.fields
