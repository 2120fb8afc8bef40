"""`bili memory`: whether this project's conversations can search one another."""

from bili_mitm import config
from bili_mitm.archive.selection import Selection
from bili_mitm.cli import terminal
from bili_mitm.cli.opening import open_archive
from bili_mitm.errors import BiliError

ON = (
    "Any agent that runs here through bili can search them, so one provider may be sent what was said to another. "
    "Recognisable credentials are masked."
)
OFF = "Each can search only itself. `bili memory on` lets them search one another."


def run(action: str, project: str, *, as_json: bool) -> None:
    if not (repository := Selection.parse(project).project):
        raise BiliError("--project needs a folder, or the name that a client gives in x-bili-project.")
    by_default = config.load().memory == "project"
    with open_archive() as archive:
        if action != "status":
            archive.memory.set_switch(repository, enabled=action == "on")
        switch, count = archive.memory.switch(repository), archive.memory.size(repository)
    enabled = by_default if switch is None else switch
    if as_json:
        source = "config" if switch is None else "project"
        terminal.print_json({"project": repository, "enabled": enabled, "set_by": source, "conversations": count})
        return
    reason = ", as the config says" if switch is None and by_default else ""
    print(terminal.plain(f"Memory is {'on' if enabled else 'off'} for {repository}{reason}."))
    print(f"It has {terminal.count(count, 'conversation')}. {ON if enabled else OFF}")
    if enabled and not count:
        print("`bili import` adds those that the agents have logged.")
