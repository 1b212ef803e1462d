"""Lets kopf reach the API server with a Client's credentials and trust, in place of its own."""

import asyncio
from http import HTTPStatus
from typing import Any

import aiohttp
import kopf

from muster.kube.client import Client

_REFUSED_PAUSE_SECONDS = 1


def register(registry: kopf.OperatorRegistry, client: Client) -> None:
    configuration, credentials = client.configuration, client.credentials

    async def authorize(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        credential = await credentials.current()
        request.headers.update(credential.headers)
        request.server_hostname = configuration.tls_server_name
        response = await send(request)
        if (
            response.status == HTTPStatus.UNAUTHORIZED
        ):  # kopf logs in and tries again, with no pause of its own
            await credentials.renewed(credential)
            await asyncio.sleep(_REFUSED_PAUSE_SECONDS)
        return response

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.AiohttpSession:
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=credentials.tls),
            middlewares=[authorize],
            proxy=configuration.proxy,
            **configuration.client_session_kwargs,
        )
        return kopf.AiohttpSession(server=configuration.host, aiohttp_session=session)
