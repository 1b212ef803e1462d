"""Pods that declare a group, as their submitters make them."""

from muster.api import keys
from tests.builders import pod, template


def member(name, group="g", minimum=2, cpu=1, *, labels=None, annotations=None, **spec):
    """A pod in Muster's own dialect, unless `labels` or `annotations` speak another."""
    if labels is None and annotations is None:
        labels = {keys.GROUP_LABEL: group, keys.MIN_AVAILABLE: str(minimum)}
    return pod(
        name, template(cpu, "1Gi", restartPolicy="Never", **spec), labels=labels, annotations=annotations
    )


def driver(application, executors=None, executor_cpu=None, cpu=1, *, annotations=None, **spec):
    """A driver as spark-submit creates it: with no owner, and before any executor."""
    declared = {} if executors is None else {keys.MIN_EXECUTORS: str(executors)}
    declared |= {keys.EXECUTOR_REQUESTS: f"cpu={executor_cpu}"} if executor_cpu else {}
    labels = {"spark-role": "driver", "spark-app-selector": f"spark-{application}"}
    return member(
        f"{application}-driver", cpu=cpu, labels=labels, annotations=declared | (annotations or {}), **spec
    )


def submitted_driver(application, *, has_template=False, **options):
    """A driver that mounts the ConfigMaps which spark-submit creates after it."""
    names = {"spark-conf-volume-driver": f"{application}-conf-map"}
    names |= {"pod-template-volume": f"{application}-podspec-conf-map"} if has_template else {}
    volumes = [{"name": volume, "configMap": {"name": name}} for volume, name in names.items()]
    return driver(application, volumes=volumes, **options)


def config_map(its_driver, file, text):
    owner = {"kind": "Pod", "uid": its_driver["metadata"]["uid"]}
    return {"metadata": {"name": "conf-map", "ownerReferences": [owner]}, "data": {file: text}}


def executor(its_driver, number, cpu=1, **options):
    """An executor of a driver that the API server has returned."""
    parent = its_driver["metadata"]
    labels = {"spark-role": "executor", "spark-app-selector": parent["labels"]["spark-app-selector"]}
    name = f"{parent['name'].removesuffix('-driver')}-exec-{number}"
    made = member(name, cpu=cpu, labels=labels | {"spark-exec-id": str(number)}, **options)
    owner = {
        "apiVersion": "v1",
        "kind": "Pod",
        "name": parent["name"],
        "uid": parent["uid"],
        "controller": True,
    }
    made["metadata"] |= {"namespace": parent["namespace"], "ownerReferences": [owner]}
    return made
