"""`bili plugin`."""

from collections.abc import Callable

from bili_mitm.cli import service, subscription
from bili_mitm.cli.consent import ask, show
from bili_mitm.errors import BiliError
from bili_mitm.plugins import diffs, health, plans
from bili_mitm.plugins.plans import Plan
from bili_mitm.plugins.service import manager


def install(name: str, *, agreed: bool, dry_run: bool) -> None:
    port = plans.port_for(name)
    plan = plans.installation(name, port)
    title = plan.plugin.kind.title
    needs_service = not (plan.plugin.uses_tls or manager().holds(port))
    if not (plan.changed or plan.renews_own_files or needs_service):
        if not dry_run:
            plans.install(plan)
        print(f"The plugin for {title} is installed already, and up to date.")
        return
    show(*diffs.lines(plan), f"bili keeps its own files in {plan.plugin.folder}.")
    if needs_service:
        show(f"{title} cannot check who has bili's port, so bili's service must hold it.", *service.steps(manager()))
    show(*(f"Note: {note}." for note in plan.plugin.notes), f"Note: {subscription.notice(plan.plugin.agent)}")
    if dry_run:
        return
    plan = _agreed(plan, lambda: plans.installation(name, port), agreed=agreed)
    if needs_service:
        _install_service(plan)
    plans.install(plan)
    print(f"Installed. From its next start, `{name}` uses bili. Run `bili plugin remove {name}` to undo this.")


def remove(name: str, *, agreed: bool, dry_run: bool) -> None:
    plan = plans.removal(name)
    if not plan.plugin.folder.exists():
        print(f"The plugin for {plan.plugin.kind.title} is not installed.")
        return
    show(*diffs.lines(plan), f"{plan.plugin.folder} will be deleted.")
    if not dry_run:
        plans.remove(_agreed(plan, lambda: plans.removal(name), agreed=agreed))
        print(f"Removed. Restart any `{name}` that is running.")


def report(findings: list[health.Finding]) -> None:
    width = max(len(finding.subject) for finding in findings)
    for finding in findings:
        show(f"{finding.subject:{width}}  {finding.summary}")
        show(*(f"{'':{width}}  problem: {problem.what}. {problem.fix}" for problem in finding.problems))


def _install_service(plan: Plan) -> None:
    name = plan.plugin.kind.name
    try:
        service.start(plan.port)
    except BiliError as error:
        state = f"Run `bili plugin remove {name}`" if plan.made else "So the plugin was not installed"
        raise BiliError(
            f"{error} Without it, any program could take bili's port and be sent your key. "
            f"{state}: `bili {name}` needs neither, and `alias {name}='bili {name}'` makes it the plain command."
        ) from error


def _agreed(shown: Plan, planned: Callable[[], Plan], *, agreed: bool) -> Plan:
    """The plan is made again, since a running agent may have written to its files while the user was reading."""
    ask("Make these changes?", agreed=agreed, otherwise="nothing was changed")
    if list(diffs.lines(plan := planned())) != list(diffs.lines(shown)):
        raise BiliError("nothing was changed, as one of these values has just been edited. Try again.")
    return plan
