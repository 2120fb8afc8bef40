"""The system's own Chromium, and the way in that `bili ui` gives it."""

import os
import shutil
import uuid

from playwright.sync_api import expect

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def launch(playwright):
    return playwright.chromium.launch(executable_path=CHROMIUM, args=["--no-proxy-server"])


def link(proxy, place="/"):
    ticket = proxy.admin.post("/page/ticket").raise_for_status().json()["ticket"]
    return f"{proxy.url}/__bili/#{place}?ticket={ticket}"


def start_client(proxy, simulator, kind, *, agent="claude", project="/project"):
    """A client of a launch, which is what gives a conversation its agent and project."""
    name, launch = uuid.uuid4().hex, {"agent": agent, "project": project, "pid": os.getpid(), "network": {}}
    proxy.admin.put(f"/launches/{name}", json=launch).raise_for_status()
    return kind(f"{proxy.url}/bili/~{name}/{simulator.url}")


def ask(proxy, name, /, **question):
    return proxy.admin.post(f"/page/ask/{name}", json=question).raise_for_status().json()


def name_of(scene, client=None):
    """bili's id for a client's conversation, once all its rounds are entered."""
    scene.bili.stats()
    session_id = (client or scene.client).headers["x-acp-session"]
    return ask(scene.bili.proxy, "conversation", conversation=session_id)["summary"]["id"]


def visit(tab, scene, part=""):
    tab.goto(link(scene.bili.proxy, f"/c/{name_of(scene)}{part}"))
    expect(tab.locator("#list [aria-current]")).to_have_count(1)


def press(tab, name):
    (tab.get_by_role("dialog") if tab.get_by_role("dialog").count() else tab).get_by_role("button", name=name).click()
