"""A plugin's own folder. It lies beside the agent's config, so that it outlasts both bili and bili's data."""

import json
import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from bili_mitm import paths
from bili_mitm.daemon import ca
from launchers import jsonc
from launchers.plugins import LABEL, PLUGINS, Plugin, Site

JOURNAL = "changes.json"
REMOVER = "remove.zip"
VARIABLES = ("BILI_DATA_DIR", "BILI_CONFIG_FILE", "BILI_OFFLINE", "BILI_IDLE_SECONDS")  # as at installation
PYTHON = (sys.executable, "-E", "-P")

SCRIPT = """\
#!/bin/sh
# Written by `bili plugin install {name}`. If bili is gone, it takes the plugin out of the agent's config.
{exports}
if {python} -c 'import bili_mitm' 2>/dev/null; then
    exec {python} -m bili_mitm.plugins {name} {port} {folder} "$@"
fi
role=$1
stop() {{
    echo "bili has been uninstalled or moved. $1" >&2
    # Codex shows nothing of an MCP server but its answers.
    [ "$role" = mcp ] && read -r _ && printf '%s\\n' {refusal}
    exit 2
}}
case $role in {leaves_in}) ;; *) stop 'Its plugin goes at the next prompt.';; esac
for python in {base_python} python3; do
    PYTHONPATH={remover} "$python" -P -m editing {journal} 2>/dev/null &&
        stop 'Its plugin has removed itself. Start {name} again.'
done
stop 'Undo the changes that are listed in '{journal}', and start {name} again.'
"""


def site(name: str, port: int, folder: Path) -> Site:
    return Site(port, LABEL + name, folder, PLUGINS[name].uses_tls)


def own_variables() -> dict[str, str]:
    """Those that make another process find the files that this one uses."""
    variables = {name: os.environ[name] for name in VARIABLES if os.environ.get(name)}
    if "BILI_CONFIG_FILE" in variables:
        variables["BILI_CONFIG_FILE"] = str(paths.config_file().absolute())
    return variables | {"BILI_DATA_DIR": str(paths.data_dir())}


def exports(variables: Mapping[str, str]) -> str:
    return "\n".join(f"export {name}={shlex.quote(value)}" for name, value in sorted(variables.items()))


def script(name: str, port: int, folder: Path) -> str:
    error = {"code": -32603, "message": f"bili has been uninstalled or moved. Start {name} again, to run without it"}
    return SCRIPT.format(
        name=name,
        leaves_in=PLUGINS[name].leaves_in,
        refusal=shlex.quote(json.dumps({"jsonrpc": "2.0", "id": 0, "error": error})),
        port=port,
        exports=exports(own_variables()),
        python=shlex.join(PYTHON),
        base_python=shlex.quote(os.path.realpath(sys.executable)),
        folder=shlex.quote(str(folder)),
        remover=shlex.quote(str(folder / REMOVER)),
        journal=shlex.quote(str(folder / JOURNAL)),
    )


def status_script() -> str:
    """It stays silent if bili is gone."""
    command = shlex.join([*PYTHON, "-m", "bili_mitm.statusline", str(paths.data_dir())])
    return f'#!/bin/sh\n{command} "$1" 2>/dev/null || true\n'


def write_remover(folder: Path) -> None:
    """The editors and all that they import, for any Python to run."""
    import zipfile

    import tomlkit

    from bili_mitm import editing

    with zipfile.ZipFile(folder / REMOVER, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for package in (Path(editing.__file__).parent, Path(tomlkit.__file__).parent):
            for file in sorted(package.glob("*.py")):
                archive.write(file, f"{package.name}/{file.name}")
        archive.writestr(zipfile.ZipInfo("launchers/__init__.py"), "")
        archive.write(jsonc.__file__, "launchers/jsonc.py")


def trust(site: Site, ca_file: Path | str, plugin: Plugin) -> bool:
    """Brings the agent's one CA file up to date with the proxy's CAs and the user's own. True if it was not."""
    from certs.files import joined, write_private

    own = ca.bundle_sources([file for file in plugin.own_roots() if Path(file) != site.ca_file])
    wanted = [joined([file]) for file in (ca_file, ca.loopback_authority().cert_file, *own)]
    held = site.ca_file.read_bytes() if site.ca_file.exists() else b""
    if all(pem in held for pem in wanted):  # it may hold more, for another run that is under way
        return False
    write_private(site.ca_file, b"".join(wanted))
    return True
