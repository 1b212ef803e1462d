"""A small blocking client for the API server. It shares no code with the controller under test."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests
import yaml

from e2e.cluster.steps import wait_for
from muster.api import keys

Json = dict[str, Any]
Objects = list[Json]

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


@dataclass(frozen=True)
class _Resource:
    api_version: str
    plural: str
    namespaced: bool


def load_yaml(text: str) -> Objects:
    loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
    return [document for document in yaml.load_all(text, loader) if document]


def read_yaml(*paths: Path) -> Objects:
    return [document for path in paths for document in load_yaml(path.read_text())]


def write_yaml(path: Path, *documents: Json) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump_all(documents))
    return path


def manifest(api_version: str, kind: str, name: str, namespace: str | None = None, **body: Any) -> Json:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def has_condition(obj: Json | None, kind: str, status: str = "True") -> bool:
    conditions = (obj or {}).get("status", {}).get("conditions") or []
    return any(c["type"] == kind and c["status"] == status for c in conditions)


def direct_session(ca_file: Path | str | None) -> requests.Session:
    """A session that trusts only this authority and ignores the environment's proxies."""
    session = requests.Session()
    session.trust_env = False
    session.verify = os.fspath(ca_file) if ca_file else True
    return session


def answers(url: str, ca_file: Path | None = None) -> bool:
    """Whether a health endpoint says 200."""
    try:
        with direct_session(ca_file) as session:
            return session.get(url, timeout=5).ok
    except requests.RequestException:
        return False


class Api:
    """Objects are plain dicts and are addressed by kind, such as `Pod`, or `Job.batch` if groups share it."""

    def __init__(self, kubeconfig: Path) -> None:
        from kubernetes import client, config

        settings = client.Configuration()
        config.load_kube_config(str(kubeconfig), client_configuration=settings)
        self.server: str = settings.host
        self.session = direct_session(settings.ssl_ca_cert)
        if settings.cert_file:
            self.session.cert = (settings.cert_file, settings.key_file)
        for auth in settings.auth_settings().values():
            self.session.headers[auth["key"]] = auth["value"]
        self._resources: dict[str, _Resource] = {}

    def request(self, method: str, path: str, **options: Any) -> requests.Response:
        response = self.session.request(method, self.server + path, timeout=60, **options)
        if not response.ok:
            is_json = "json" in response.headers.get("Content-Type", "")
            raise ApiError(response.status_code, response.json()["message"] if is_json else response.text)
        return response

    def namespaced(self, kind: str) -> bool:
        return self._resource(kind).namespaced

    def kind_of(self, obj: Json) -> str:
        """With its group, if that is known to be served."""
        kind = f"{obj['kind']}.{obj['apiVersion'].rpartition('/')[0]}"
        return kind if kind in self._resources else str(obj["kind"])

    def path(self, kind: str, name: str = "", namespace: str | None = None, subresource: str = "") -> str:
        resource = self._resource(kind)
        root = "api" if resource.api_version == "v1" else "apis"
        scope = f"namespaces/{namespace}" if resource.namespaced and namespace else ""
        parts = [root, resource.api_version, scope, resource.plural, name, subresource]
        return "/" + "/".join(part for part in parts if part)

    def get(self, kind: str, name: str, namespace: str | None = None) -> Json | None:
        return self._unless_gone("GET", self.path(kind, name, namespace))

    def list(self, kind: str, namespace: str | None = None, selector: str | None = None) -> Objects:
        listed = self._json("GET", self.path(kind, "", namespace), params={"labelSelector": selector})
        return [{"apiVersion": listed["apiVersion"], "kind": kind} | item for item in listed["items"]]

    def create(self, obj: Json, *, dry_run: bool = False) -> Json:
        path = self.path(self.kind_of(obj), "", obj["metadata"].get("namespace"))
        return self._json("POST", path, json=obj, params=_write_options(dry_run))

    def apply(self, obj: Json, *, dry_run: bool = False) -> Json:
        """Server-side apply."""
        path = self.path(self.kind_of(obj), obj["metadata"]["name"], obj["metadata"].get("namespace"))
        headers = {"Content-Type": "application/apply-patch+yaml"}
        params = _write_options(dry_run) | {"force": "true"}
        return self._json("PATCH", path, json=obj, headers=headers, params=params)

    def apply_all(self, objects: Iterable[Json]) -> None:
        """Apply in order, and wait until the CRDs among them are served."""
        for obj in [self.apply(obj) for obj in objects]:
            if obj["kind"] == "CustomResourceDefinition":
                self._await_served(f"{obj['spec']['names']['kind']}.{obj['spec']['group']}")

    def patch(
        self, kind: str, name: str, patch: Json | Objects, namespace: str | None = None, subresource: str = ""
    ) -> Json:
        """A JSON merge patch: None removes a field, and a list is replaced whole. Or a JSON patch."""
        headers = {"Content-Type": f"application/{'json' if isinstance(patch, list) else 'merge'}-patch+json"}
        return self._json("PATCH", self.path(kind, name, namespace, subresource), json=patch, headers=headers)

    def delete(self, kind: str, name: str, namespace: str | None = None, *, now: bool = False) -> None:
        """Delete an object and its dependents; with no name, all of the kind. `now` gives pods no grace."""
        options: Json = {"propagationPolicy": "Background"} | ({"gracePeriodSeconds": 0} if now else {})
        self._unless_gone("DELETE", self.path(kind, name, namespace), json=options)

    def _json(self, method: str, path: str, **options: Any) -> Json:
        body: Json = self.request(method, path, **options).json()
        return body

    def _unless_gone(self, method: str, path: str, **options: Any) -> Json | None:
        try:
            return self._json(method, path, **options)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def _await_served(self, kind: str) -> None:
        wait_for(lambda: kind in self._resources or kind in self._discover(), f"{kind} to be served")

    def _resource(self, kind: str) -> _Resource:
        if kind not in self._resources and kind not in self._discover():
            raise ApiError(404, f"the cluster serves no kind {kind}")
        return self._resources[kind]

    def _discover(self) -> dict[str, _Resource]:
        """The server lists the best groups and versions first, and those win. But a Workload is Kueue's."""
        found: dict[str, _Resource] = {}
        for root in ("/api", "/apis"):
            for group in self._json("GET", root, headers={"Accept": _DISCOVERY})["items"]:
                for version in group["versions"]:
                    api_version = f"{group['metadata'].get('name', '')}/{version['version']}".lstrip("/")
                    for entry in version.get("resources", []):
                        resource = _Resource(api_version, entry["resource"], entry["scope"] == "Namespaced")
                        kind = entry.get("responseKind", {}).get("kind", "")
                        for key in (kind, f"{kind}.{api_version.rpartition('/')[0]}"):
                            found.setdefault(key, resource)
                        if api_version == keys.KUEUE_API_VERSION and resource.plural == "workloads":
                            found["Workload"] = resource
        self._resources = found
        return found


def _write_options(dry_run: bool) -> dict[str, str]:
    return {"fieldManager": "e2e", "fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
