"""Reads Kueue's Configuration out of its ConfigMap."""

import yaml

from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.quota.queues import CONFIGURATION_NAME, FINAL_SHARE, INITIAL_SHARE, requeues_by_creation

USUAL_CONFIG_MAP = "kueue-system/kueue-manager-config"

FILE_NAME = "controller_manager_config.yaml"
_IDENTITY = {"kind": "Configuration", "metadata": {"name": CONFIGURATION_NAME}}

UNREAD: Json = _IDENTITY | {"unread": True}
"""Stands for the Configuration of a live Kueue whose ConfigMap cannot be read."""


def read_configuration(config_map: Fields) -> Fields:
    """Gives it a name, and the spellings of v1beta2. An InputError says what Muster cannot use."""
    text = config_map["data"].required_text(FILE_NAME)
    try:
        document = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{FILE_NAME} is not YAML: {error}") from None
    return read_settings(Fields(document, FILE_NAME))


def read_settings(settings: Fields) -> Fields:
    """As `read_configuration`, for the Configuration itself."""
    _check(settings)
    is_old = settings.text("apiVersion").endswith("/v1beta1")
    dropped = {"fairSharing"} if is_old and not settings["fairSharing"].flag("enable") else set()
    return Fields({key: value for key, value in settings.raw.items() if key not in dropped} | _IDENTITY)


def _check(settings: Fields) -> None:
    """Reads now what is used later, so that a fault is not reported against every Workload."""
    for strategy in set(settings["fairSharing"].texts("preemptionStrategies")) - {FINAL_SHARE, INITIAL_SHARE}:
        problem = f"expected {FINAL_SHARE} or {INITIAL_SHARE}, found {strategy[:60]!r}"
        raise settings["fairSharing"].error("preemptionStrategies", problem)
    requeues_by_creation(settings)
    settings["resources"].texts("excludeResourcePrefixes")
    for mapping in settings["resources"].each("deviceClassMappings"):
        mapping.required_text("name")
        mapping.texts("deviceClassNames")
        mapping.each("sources")
    for rule in settings["resources"].each("transformations"):
        for key in ("input", "strategy", "multiplyBy"):
            rule.text(key)
        for output in rule["outputs"].raw:
            rule["outputs"].quantity(output)
