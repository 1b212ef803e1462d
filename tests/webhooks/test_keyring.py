"""The steps of a rotation. e2e/test_certificates.py runs them between replicas and the API server."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from muster_webhooks import pki
from muster_webhooks.keyring import CaBundleTrust, Keyring, Rotation
from muster_webhooks.main import main

HOSTS = {"muster-webhooks.muster-system.svc"}
START = datetime(2030, 1, 1, tzinfo=UTC)
ROTATION = Rotation(timedelta(seconds=900))
LONG = timedelta(minutes=5)


def working(hosts=HOSTS):
    pair, authority = pki.issue(hosts, START, ROTATION.lifetime)
    return Keyring(frozenset([authority]), pair)


@pytest.mark.parametrize("seed", range(3))
def test_a_late_replica_and_a_late_api_server_still_agree(seed):
    """Each may be 20 seconds behind, and now and then the Secret is lost."""
    chance, data, bundle, since = random.Random(seed), {}, frozenset(), START
    served, bundles = [], []
    for now in (START + timedelta(seconds=5 * tick) for tick in range(500)):
        if len(served) > 10 and chance.random() < 0.005:
            data, since = {}, now
        ring = Keyring.read(data, now)
        since = since if ring.authorities <= bundle else now
        trust = CaBundleTrust(HOSTS, bundle, now - since)
        if (wanted := ROTATION.bundle(ring, trust, now)) != bundle:
            bundle = wanted
        elif (advanced := ROTATION.advance(ring, trust, now)) != ring:
            data, since = advanced.data(), now
        if pair := ring.current or (served and served[-1]):
            served.append(pair)
            bundles.append(bundle)
        for pair in set(served[-5:]):
            assert pair.expiry > now and all(pair.is_from(each) for each in set(bundles[-5:]))
    assert len(set(served)) >= 4 and max(map(len, bundles)) <= 4


def test_a_key_pair_is_not_served_until_its_authority_has_been_trusted_for_a_while():
    now = START + ROTATION.lifetime * 0.7
    old = working()
    ring = ROTATION.advance(old, CaBundleTrust(HOSTS, old.authorities, LONG), now)
    assert ring.current == old.current and ring.upcoming.is_from(ring.authorities - old.authorities)
    assert ROTATION.advance(ring, CaBundleTrust(HOSTS, ring.authorities, timedelta(seconds=29)), now) == ring
    assert ROTATION.advance(ring, CaBundleTrust(HOSTS, ring.authorities, LONG), now).current == ring.upcoming


def test_the_authority_of_a_deleted_secret_is_dropped_in_the_end():
    lost, ring = working(), working()
    both = lost.authorities | ring.authorities
    assert ROTATION.bundle(Keyring(), CaBundleTrust(HOSTS, both, LONG), START) == both
    assert ROTATION.bundle(ring, CaBundleTrust(HOSTS, both, ROTATION.settling), START) == both
    assert ROTATION.bundle(ring, CaBundleTrust(HOSTS, both, LONG), START) == ring.authorities


def test_a_key_pair_for_another_name_is_replaced():
    ring = working({"127.0.0.1"})
    assert ROTATION.advance(ring, CaBundleTrust({"127.0.0.1"}, ring.authorities, LONG), START) == ring
    assert ROTATION.advance(ring, CaBundleTrust(HOSTS, ring.authorities, LONG), START).upcoming.covers(HOSTS)


@pytest.mark.parametrize("name", ["ca.crt", "tls.crt", "tls.key"])
def test_a_damaged_or_expired_key_pair_counts_as_missing(name):
    data = working().data()
    assert Keyring.read(data, START).current
    for damage in (b"", data[name][:100], working().data()[name]):
        assert Keyring.read(data | {name: damage}, START).current is None
    assert Keyring.read(data, START + ROTATION.lifetime) == Keyring()


@pytest.mark.parametrize(
    "flags", [["--cert-lifetime=1h"], ["--cert-lifetime=0"], ["--cert-dir=a", "--cert-lifetime=60"]]
)
def test_a_lifetime_that_cannot_hold_is_refused(flags, capsys):
    with pytest.raises(SystemExit):
        main(flags)
    assert "argument --cert-lifetime" in capsys.readouterr().err
