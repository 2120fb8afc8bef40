"""One service for each tenant: the user, and each token. Their archives are separate files, so no query can cross."""

from bili_mitm import paths
from bili_mitm.daemon import access_tokens
from bili_mitm.proxy.turns.service import Service

USER = ""  # the tenant that has no token's name


class Services:
    def __init__(self) -> None:
        self._open = {USER: Service(paths.data_dir())}

    def of(self, tenant: str) -> Service:
        if tenant not in self._open:
            self._open[tenant] = Service(access_tokens.folder(tenant))
        return self._open[tenant]

    @property
    def busy(self) -> bool:
        """Whether a summary request is under way, whose agent may have gone."""
        return any(service.background for service in self._open.values())

    async def close(self) -> None:
        for service in self._open.values():
            await service.close()
