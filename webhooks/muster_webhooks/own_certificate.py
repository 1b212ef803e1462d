"""The certificate that the replicas issue for themselves, and keep the API server trusting.

There is no leader. Every write names the version that it was decided on, so of two replicas that race, one
loses and reads again.
"""

import asyncio
import base64
import logging
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

from muster.kube.client import ApiError, Client, Object, Resource
from muster.kube.reflector import Reflector
from muster_webhooks import pki
from muster_webhooks.keyring import CaBundleTrust, Keyring, Rotation
from muster_webhooks.tls import Serving

SECRET = "muster-webhooks-tls"
CONFIGURATION = "00-muster"

_SECRETS = Resource("v1", "Secret", "secrets", True)
_CONFIGURATIONS = Resource(
    "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", False
)
_NAME_LABEL = "app.kubernetes.io/name"
_STARTING_POLL_SECONDS = 0.5
_WRITE_PAUSE_SECONDS = 0.1  # in case something else keeps undoing a write

log = logging.getLogger(__name__)


class OwnCertificate(Serving):
    def __init__(self, client: Client, namespace: str, lifetime: timedelta) -> None:
        super().__init__()
        self._client, self._namespace, self._rotation = client, namespace, Rotation(lifetime)
        self._marks: Object = {"labels": {_NAME_LABEL: "muster"}}
        self._steady_version, self._steady_since = "", 0.0
        self._has_own, self._problem = False, ""
        # Nobody trusts this one. It lets the probes be answered until there is a real one.
        stopgap, _ = pki.issue(["muster-webhooks.invalid"], datetime.now(UTC), lifetime)
        self.serve(stopgap.chain, stopgap.key)
        self.expiry = 0.0

    def unready(self) -> str:
        return "" if self._has_own else f"no certificate yet: {self._problem or 'one is being issued'}"

    async def follow(self) -> None:
        """Runs until it is cancelled."""
        changed = asyncio.Event()
        watch = Reflector(
            self._client, _CONFIGURATIONS, lambda *_: changed.set(), label_selector=f"{_NAME_LABEL}=muster"
        )
        await asyncio.gather(watch.run(), self._keep_up(changed))

    async def _keep_up(self, changed: asyncio.Event) -> None:
        while True:
            changed.clear()
            try:
                if await self._step():
                    await asyncio.sleep(_WRITE_PAUSE_SECONDS)
                    continue
                self._problem = ""
            except ApiError as error:
                if error.status == 409:
                    continue
                if str(error) != self._problem:
                    log.warning("cannot keep the certificate up", extra={"error": str(error)})
                self._problem = str(error)
            pause = self._rotation.settling.total_seconds() / 6
            with suppress(TimeoutError):
                async with asyncio.timeout(pause if self._has_own else min(pause, _STARTING_POLL_SECONDS)):
                    await changed.wait()

    async def _step(self) -> bool:
        """Makes at most one write, and says whether it did."""
        # In this order, the Secret is at least as new as the one that the caBundles were last made from.
        configuration = await self._get(_CONFIGURATIONS, CONFIGURATION)
        secret = await self._get(_SECRETS, SECRET)
        now = datetime.now(UTC)
        stored = {name: base64.b64decode(text or "") for name, text in secret.get("data", {}).items()}
        ring = Keyring.read(stored, now)
        if ring.current:
            self._take_up(ring.current)
        if not (callers := [webhook["clientConfig"] for webhook in configuration.get("webhooks", ())]):
            self._steady_version = ""
            raise ApiError(404, f"there is no {_CONFIGURATIONS.kind} {CONFIGURATION} with entries")
        if not secret:
            metadata = {"name": SECRET, "namespace": self._namespace, **self._marks}
            await self._client.apply(_SECRETS, {"metadata": metadata})
            return True
        self._marks = {key: secret["metadata"].get(key, {}) for key in ("labels", "annotations")}

        bundles = [pki.read_authorities(base64.b64decode(caller.get("caBundle", ""))) for caller in callers]
        steady = self._steady(secret, trusted=all(ring.authorities <= bundle for bundle in bundles))
        trust = CaBundleTrust(set(map(_host, callers)), frozenset().union(*bundles), steady)
        wanted = self._rotation.bundle(ring, trust, now)
        if any(bundle != wanted for bundle in bundles):
            for caller in callers:
                caller["caBundle"] = _base64(pki.bundle(wanted))
            await self._client.replace(_CONFIGURATIONS, configuration)
            log.info("caBundle written", extra={"authorities": len(wanted)})
        elif (advanced := self._rotation.advance(ring, trust, now)) != ring:
            data = {name: _base64(value) for name, value in advanced.data().items()}
            await self._client.replace(_SECRETS, secret | {"data": data})
        else:
            return False
        return True

    def _take_up(self, pair: pki.KeyPair) -> None:
        try:
            is_new = self.serve(pair.chain, pair.key)
        except OSError as problem:
            raise ApiError(422, f"cannot serve the key pair in {SECRET}; delete it: {problem}") from None
        self._has_own = True
        if is_new:
            log.info("serving a new certificate", extra={"expires": pair.expiry.isoformat()})

    def _steady(self, secret: Object, *, trusted: bool) -> timedelta:
        """By this process's own clock, so that the replicas' clocks need not agree."""
        version = secret["metadata"]["resourceVersion"] if trusted else ""
        if not version or version != self._steady_version:
            self._steady_version, self._steady_since = version, time.monotonic()
        return timedelta(seconds=time.monotonic() - self._steady_since)

    async def _get(self, resource: Resource, name: str) -> Object:
        """Empty if there is no such object."""
        try:
            return await self._client.get(resource, name, self._namespace)
        except ApiError as error:
            if error.status != 404:
                raise
            return {}


def _host(caller: Object) -> str:
    if service := caller.get("service"):
        return f"{service['name']}.{service['namespace']}.svc"
    return urlsplit(caller["url"]).hostname or ""


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
