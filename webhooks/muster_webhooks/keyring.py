"""What the replicas' shared Secret holds, and the next step of a rotation. No I/O happens here.

A new key pair is first stored as upcoming, and its authority joins the caBundle. It is served only once every
API server has had time to see that. The old authority stays until it expires, so no replica has to hurry.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from muster_webhooks import pki
from muster_webhooks.pki import Authorities, KeyPair

_SETTLING = timedelta(seconds=30)
_FIRST_SETTLING = timedelta(seconds=1)


@dataclass(frozen=True, slots=True)
class Keyring:
    authorities: Authorities = frozenset()
    current: KeyPair | None = None
    upcoming: KeyPair | None = None

    @classmethod
    def read(cls, data: Mapping[str, bytes], now: datetime) -> "Keyring":
        """Whatever is damaged, has expired or lacks its authority counts as missing."""
        authorities = _unexpired(pki.read_authorities(data.get("ca.crt", b"")), now)

        def usable(name: str) -> KeyPair | None:
            pair = KeyPair.read(data.get(f"{name}.crt", b""), data.get(f"{name}.key", b""))
            return pair if pair and pair.expiry > now and pair.is_from(authorities) else None

        return cls(authorities, usable("tls"), usable("next"))

    def data(self) -> dict[str, bytes]:
        # A Secret of the type kubernetes.io/tls, as cert-manager may have left, must have these two keys.
        data = {"ca.crt": pki.bundle(self.authorities), "tls.crt": b"", "tls.key": b""}
        for name, pair in (("tls", self.current), ("next", self.upcoming)):
            if pair:
                data |= {f"{name}.crt": pair.chain, f"{name}.key": pair.key}
        return data


@dataclass(frozen=True, slots=True)
class CaBundleTrust:
    """What the webhook configuration says."""

    hosts: Collection[str]
    """The names by which the API server calls."""
    authorities: Authorities
    """Those in any of its caBundles."""
    steady: timedelta
    """For how long the keyring has been unchanged, with its authorities in every caBundle."""


@dataclass(frozen=True, slots=True)
class Rotation:
    lifetime: timedelta

    @property
    def settling(self) -> timedelta:
        """How long a change takes to reach every API server and every replica, with room to spare."""
        return min(_SETTLING, self.lifetime / 10)

    def advance(self, ring: Keyring, trust: CaBundleTrust, now: datetime) -> Keyring:
        """What the Secret should hold next."""
        if ring.upcoming and ring.upcoming.covers(trust.hosts):
            nothing_works = not (ring.current or _unexpired(trust.authorities - ring.authorities, now))
            wait = min(_FIRST_SETTLING, self.settling) if nothing_works else self.settling
            return replace(ring, current=ring.upcoming, upcoming=None) if trust.steady >= wait else ring
        if (
            ring.current
            and ring.current.covers(trust.hosts)
            and ring.current.expiry - now > self.lifetime / 3
        ):
            return replace(ring, upcoming=None)
        pair, authority = pki.issue(trust.hosts, now, self.lifetime)
        return replace(ring, authorities=ring.authorities | {authority}, upcoming=pair)

    def bundle(self, ring: Keyring, trust: CaBundleTrust, now: datetime) -> Authorities:
        """What every caBundle should hold.

        If the Secret was lost, replicas still serve a key pair that it knows nothing of. Other authorities
        are therefore dropped only when all have had time to take up the new one.
        """
        if ring.current and trust.steady >= 2 * self.settling:
            return ring.authorities
        return ring.authorities | _unexpired(trust.authorities, now)


def _unexpired(authorities: Authorities, now: datetime) -> Authorities:
    return frozenset(authority for authority in authorities if authority.not_valid_after_utc > now)
