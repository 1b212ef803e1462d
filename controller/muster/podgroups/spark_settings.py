"""What the ConfigMaps that spark-submit makes for a driver say of its executors.

They can hold credentials. So only the executors' number, requests and rules of placement leave this module,
as a record that the core is given like an object, under the driver's name.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from muster.classify.groups import DRIVER, EXECUTOR, read_rules
from muster.classify.kueue import SPARK_OPERATOR
from muster.model.catalog import Catalog
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.kinds.spark import allocates_dynamically, is_pod_setting, settings_under, spark_roles
from muster.model.kinds.template import Place
from muster.model.quantity import format_amount
from muster.model.resources import PODS, largest
from muster.podgroups.pods import GroupPod, requests_of
from muster.podgroups.spark_template import read_template

SPARK_SETTINGS, SPARK_APPLICATION = "SparkSettings", "SparkApplication"

_PROPERTIES, _TEMPLATE = "spark.properties", "podspec-configmap-key"
_FILE_IN_VOLUME = {"spark-conf-volume-driver": _PROPERTIES, "pod-template-volume": _TEMPLATE}
_PLACING = re.compile(
    r"spark\.dynamicAllocation\.minExecutors|spark\.kubernetes\.(resource\.type"
    r"|driver\.(master|podTemplateFile)|executor\.(podTemplateContainerName|label\..+))"
)
_PROPERTY = re.compile(r"^((?:\\.|[^\\=\n])+)=(.*)$", re.MULTILINE)
_ESCAPED = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
_SELECTING_PODS = ("affinity", "topologySpreadConstraints")
_USUAL_INSTANCES = "2"
_DRIVER_TEMPLATE = "spark.kubernetes.driver.podTemplateFile"


def config_maps_of(pod: GroupPod) -> dict[str, str]:
    """The ConfigMap of each file to read. Empty unless the pod is a driver of spark-submit's that waits."""
    if pod.spark_role != DRIVER or not pod.waiting:
        return {}
    found = {
        _FILE_IN_VOLUME[volume.text("name")]: name
        for volume in pod.root["spec"].each("volumes")
        if volume.text("name") in _FILE_IN_VOLUME and (name := volume["configMap"].text("name"))
    }
    return found if _PROPERTIES in found else {}


def settings_of(driver: GroupPod, catalog: Catalog) -> Fields:
    """The driver's record. Empty while there is none."""
    found = catalog.get(SPARK_SETTINGS, driver.key[1], driver.key[0])
    return found if found and found["metadata"].text("uid") == driver.uid else Fields(None)


def executors_of(driver: GroupPod, catalog: Catalog) -> Fields:
    """Those of its record. The Spark operator adds GPUs, sidecars and rules to each pod as it is created."""
    written = settings_of(driver, catalog)["executors"]
    name = driver.root["metadata"]["labels"].text(SPARK_OPERATOR)
    if application := catalog.get(SPARK_APPLICATION, name, driver.key[0]):
        with suppress(InputError):  # Spark's own word is then the best that there is
            _, role = spark_roles(Place(application["spec"]))
            count = written.integer("count") if written else _count(application["spec"], role.count)
            made = Fields(_described(role.template, count, chooses_nodes=True))
            # The operator's own spark-defaults.conf shows only in the settings.
            requests = largest(written.resources("requests"), made.resources("requests"))
            amounts = {name: format_amount(name, amount) for name, amount in requests.items()}
            selector = {**written["rules"].labels("nodeSelector"), **made["rules"].labels("nodeSelector")}
            rules = {**made["rules"].raw, "nodeSelector": selector}
            return Fields({**made.raw, "requests": amounts, "rules": rules})
    return written


def unread(driver: GroupPod, problem: str) -> dict[str, Any]:
    return {"metadata": {"uid": driver.uid}, "problem": problem}


def read_settings(driver: GroupPod, config_maps: Mapping[str, Json]) -> dict[str, Any]:
    """The record, from the objects that `config_maps_of` has named."""
    try:
        files = {file: _own_file(driver, Fields(obj), file) for file, obj in config_maps.items()}
        template = read_template(files.get(_TEMPLATE, ""))
        executors = _executors(Fields(_properties(files[_PROPERTIES])), template)
    except InputError as error:
        return unread(driver, str(error))
    return {"metadata": {"uid": driver.uid}, "executors": executors}


def _own_file(driver: GroupPod, config_map: Fields, file: str) -> str:
    metadata = config_map["metadata"]
    if all(owner.text("uid") != driver.uid for owner in metadata.each("ownerReferences")):
        raise InputError(f"the driver does not own ConfigMap {metadata.text('name')}")
    return config_map["data"].required_text(file)


def _properties(text: str) -> dict[str, str]:
    """Those that bear on placement, of a file as Java stores it: one on each line."""
    pairs = ((_unescaped(key), value) for key, value in _PROPERTY.findall(text))
    return {
        key: _unescaped(value).strip()
        for key, value in pairs
        if is_pod_setting(key) or _PLACING.fullmatch(key)
    }


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda match: _ESCAPED.get(match[1], match[1]), text)


def _executors(settings: Fields, template: Fields) -> Json:
    application = Fields(
        {
            "type": settings.text("spark.kubernetes.resource.type").capitalize(),
            "sparkConf": {"spark.executor.instances": _USUAL_INSTANCES, **settings.raw},
            EXECUTOR: {
                "template": _with_named_containers(template, settings),
                "labels": settings_under(settings, "executor.label"),
            },
        }
    )
    _, role = spark_roles(Place(application))
    chooses_nodes = bool(
        settings_under(settings, "executor.node.selector")
        or settings_under(settings, "driver.node.selector")
        or _DRIVER_TEMPLATE in settings
        or template["spec"]["nodeSelector"]
        or template["spec"]["affinity"]["nodeAffinity"]
    )
    return _described(role.template, _count(application, role.count), chooses_nodes=chooses_nodes)


def _count(application: Fields, instances: int) -> int:
    settings = application["sparkConf"]
    if settings.text("spark.kubernetes.driver.master").startswith("local"):  # it runs its tasks itself
        return 0
    if not allocates_dynamically(application):
        return instances
    least = settings.text("spark.dynamicAllocation.minExecutors", "0")
    if not re.fullmatch(r"[0-9]{1,9}", least):
        raise settings.error("spark.dynamicAllocation.minExecutors", "expected a whole number")
    return max(int(least), 1)  # with none at all, drivers could fill the cluster and wait for ever


def _described(pod: Fields, count: int, *, chooses_nodes: bool) -> Json:
    requests, rules = requests_of(pod), read_rules(pod["spec"])
    labels = pod["metadata"].labels("labels") if rules.keys() & _SELECTING_PODS else {}
    return {
        "count": count,
        "requests": {name: format_amount(name, amount) for name, amount in requests.items() if name != PODS},
        "labels": {key: value for key, value in labels.items() if "{{" not in value},  # Spark fills those in
        "rules": rules,
        "choosesNodes": chooses_nodes,
    }


def _with_named_containers(template: Fields, settings: Fields) -> Json:
    """Spark takes over the container that its settings name, or else the first."""
    wanted = settings.text("spark.kubernetes.executor.podTemplateContainerName")
    containers = template["spec"].each("containers")
    containers.sort(key=lambda container: not wanted or container.text("name") != wanted)
    renamed = [{**container.raw, "name": f"c{index}"} for index, container in enumerate(containers)]
    return {**template.raw, "spec": {**template["spec"].raw, "containers": renamed}}
