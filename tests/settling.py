"""Runs the proxy as `python -m bili_mitm.proxy` does, with more routes, by which a test waits for it to be idle.

bili stores a reply, and asks for a digest, after the client has its answer. Unless a test waits for both, the load of
the machine decides at which step a fold comes, and whether the archive holds the last reply yet.
"""

import asyncio
import runpy

from aiohttp import web

from bili_mitm.proxy.admin import Admin
from bili_mitm.proxy.turns.services import USER

SECONDS = 8
usual_application = Admin.application


def application(admin):
    async def settle(request):
        service = admin._services.of(USER)
        await service.catch_up(SECONDS)
        if service.background and request.query["digests"] == "true":
            await asyncio.wait(service.background, timeout=SECONDS)
            await service.catch_up(SECONDS)
        return web.Response()

    async def catch_up(_):
        await admin._services.settle()
        return web.Response()

    app = usual_application(admin)
    app.router.add_post("/settle", settle)
    app.router.add_post("/catch-up", catch_up)
    return app


if __name__ == "__main__":
    Admin.application = application
    runpy.run_module("bili_mitm.proxy", run_name="__main__", alter_sys=True)
