"""Kueue's Configuration, from the ConfigMap in which its releases keep it."""

import asyncio
import logging
from collections.abc import Callable

from muster.kube import resources
from muster.kube.client import ApiError, Client
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.quota.configuration import read_configuration

_POLL_SECONDS = 10

log = logging.getLogger(__name__)


async def follow_configuration(
    client: Client, config_map: tuple[str, str], on_change: Callable[[Fields | None], None]
) -> None:
    """Reports each version of it, or at first None if it cannot be read. Runs until it is cancelled.

    It polls, since the right to read one ConfigMap by name is all that this needs. A later failure changes
    nothing: Kueue, too, goes on with what it has read.
    """
    namespace, name = config_map
    known, last_problem = None, None
    while True:
        try:
            found = read_configuration(Fields(await client.get(resources.CONFIG_MAPS, name, namespace)))
            if known is None or found.raw != known.raw:
                on_change(found)
            known, last_problem = found, None
        except (ApiError, InputError) as error:
            if known is None and last_problem is None:
                on_change(None)
            if str(error) != last_problem:
                details = {"object": f"{namespace}/{name}", "error": str(error)}
                log.warning("cannot read Kueue's configuration", extra=details)
            last_problem = str(error)
        await asyncio.sleep(_POLL_SECONDS)
