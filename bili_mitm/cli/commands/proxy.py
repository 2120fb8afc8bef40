"""Commands that run the proxy, and show its state and settings."""

from pathlib import Path
from typing import Annotated

import typer

from bili_mitm.cli.commands.options import ConfigFile, Domains, Host, Json, Passthrough, Port

app = typer.Typer()

Workers = Annotated[int | None, typer.Option(min=1, max=256, metavar="N", help="Serve with N processes. Default: 1.")]
CertFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Serve TLS with this certificate chain (PEM).")]
KeyFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Its key, unless that is in the same file.")]
CaDir = Annotated[Path | None, typer.Option(metavar="DIR", help="A CA for several proxies, made there if need be.")]


@app.command()
def start(
    port: Port = None,
    host: Host = None,
    config: ConfigFile = None,
    passthrough: Passthrough = False,
    mitm_domain: Domains = None,
    workers: Workers = None,
    tls_cert: CertFile = None,
    tls_key: KeyFile = None,
    ca_dir: CaDir = None,
) -> None:
    """Run the proxy in the foreground.

    This is for clients that take a base URL. A launched agent gets a proxy by itself.
    SIGTERM lets the replies under way finish first.

    For a team, give each proxy the same BILI_DATABASE_URL (postgresql://...), and make tokens with `bili token add`.
    A load balancer checks /__bili/ready, and a scraper reads /__bili/metrics with BILI_METRICS_TOKEN.
    `bili config` shows the allowed hosts and the limits.
    """
    from msgspec import structs

    from bili_mitm.cli import subscription
    from bili_mitm.config import Mitm, load
    from bili_mitm.proxy import server

    flags = {name: value for name, value in (("port", port), ("host", host)) if value is not None}
    settings = structs.replace(load(config), **flags)
    mitm = Mitm((*settings.mitm.domains, *(mitm_domain or ())))
    files = {"cert_file": tls_cert, "key_file": tls_key, "ca_dir": ca_dir}
    given = {key: str(path) for key, path in files.items() if path}
    gateway = structs.replace(settings.gateway, workers=workers or settings.gateway.workers, **given)
    settings = structs.replace(settings, mitm=mitm, gateway=gateway, passthrough=passthrough or settings.passthrough)
    if not settings.passthrough:
        subscription.say_once()
    server.run(settings)


@app.command()
def status(as_json: Json = False) -> None:
    """Show the proxy, its agents, savings and problems."""
    from bili_mitm.cli import proxies

    proxies.status(as_json=as_json)


@app.command()
def statusline() -> None:
    """Print one line for an agent's status bar.

    It has the history and the view, the folds, the saving and any problem of the agent that runs it.
    """
    from bili_mitm.cli import print_status_line

    print_status_line()


@app.command()
def stop() -> None:
    """Stop the running proxy."""
    from bili_mitm.cli import proxies

    proxies.stop()


@app.command("config")
def show_config(
    port: Port = None,
    host: Host = None,
    config: ConfigFile = None,
    model: Annotated[str | None, typer.Option(help="Show what applies to this model.")] = None,
    url: Annotated[str, typer.Option(help="Show what applies to requests to this URL.")] = "",
    as_json: Json = False,
) -> None:
    """Print the settings, and where each came from."""
    from bili_mitm.cli import settings

    settings.show(config, {"port": port, "host": host}, url, model, as_json=as_json)
