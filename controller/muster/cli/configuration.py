"""Kueue's Configuration in a ConfigMap, as an object like those beside it."""

from muster.cli.documents import Document
from muster.cli.yaml_stream import parse_yaml
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.offline.manifests import KUEUE_CONFIGURATION, blaming
from muster.quota.configuration import FILE_NAME

_GROUP = KUEUE_CONFIGURATION.partition(".")[2]


def unwrapped(document: Document) -> Document:
    """The Configuration if this is Kueue's ConfigMap, else the document. Other projects use the same key."""
    data = document.body.get("data")
    text = data.get(FILE_NAME) if isinstance(data, dict) else None
    if not (isinstance(text, str) and _GROUP in text):
        return document
    if document.kind != "ConfigMap":
        raise InputError(f"{document.place}: kind: expected ConfigMap, since it holds Kueue's configuration")
    with blaming(place := f"{document.place}: {FILE_NAME}"):
        values = [value for _, value in parse_yaml(text) if value]
        if len(values) != 1:
            raise InputError(f"expected one document, found {len(values)}")
        settings, metadata = Fields(values[0]), Fields(document.body)["metadata"]
        stored = {key: metadata.raw[key] for key in ("uid", "resourceVersion") if key in metadata}
        body = {"namespace": metadata.text("namespace") or None, **settings.raw, "metadata": stored}
        return Document(body, settings.required_text("kind"), place)
