"""Calls of the Kubernetes API, as the installer's service account."""

import http.client
import json
import ssl
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ..errors import Refusal, printable

_MANIFESTS = "apply this release's manifests"
_HINTS = {
    401: "check the node's clock, and that the pod's service account still exists",
    404: "see that the node, the installer's namespace and this release's manifests exist",
    409: "another writer came first, and the installer tries again",
    429: "it is overloaded or limits this client, and the installer tries again",
    500: "check its health and its admission webhooks; the installer tries again",
}


class ApiError(Refusal):
    def __init__(self, problem: str, hint: str, status: int = 0) -> None:
        super().__init__(problem, hint)
        self.status = status


class Api:
    """It connects directly: no proxy can reach a Service's address."""

    def __init__(self, account: Path, environ: Mapping[str, str]) -> None:
        self.host = environ["KUBERNETES_SERVICE_HOST"]
        self.port = int(environ["KUBERNETES_SERVICE_PORT"])
        self.account = account

    def call(self, method: str, path: str, body: object = None) -> Any:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        token = (self.account / "token").read_text().strip()
        headers = {"Authorization": f"Bearer {token}", "Content-Type": kind}
        data = None if body is None else json.dumps(body).encode()
        server = http.client.HTTPSConnection(self.host, self.port, timeout=60, context=self._tls())
        try:
            with closing(server):
                server.request(method, path, data, headers)
                response = server.getresponse()
                if response.status < http.client.MULTIPLE_CHOICES:
                    return json.load(response)
                reason = response.read(4096).decode(errors="replace")
        except (OSError, ValueError, http.client.HTTPException) as error:
            problem = f"no answer from the API server at {self.host}, port {self.port}: {error}"
            raise ApiError(problem, "check the pod's network") from None
        with suppress(KeyError, TypeError, ValueError):
            reason = str(json.loads(reason)["message"])
        problem = f"the API server answers {response.status} to {method} {path}"
        hint = _HINTS.get(min(response.status, 500), _MANIFESTS)
        raise ApiError(f"{problem}: {printable(reason, 600)}", hint, response.status)

    def attempt(self, method: str, path: str, body: object = None) -> Any:
        """As `call`, but return None if the object is missing, or another writer came first."""
        try:
            return self.call(method, path, body)
        except ApiError as error:
            is_missing = error.status == http.client.NOT_FOUND and method != "POST"
            if is_missing or error.status == http.client.CONFLICT:
                return None
            raise

    def _tls(self) -> ssl.SSLContext:
        """Check the chain and the name, and no more than client-go does."""
        context = ssl.create_default_context(cafile=self.account / "ca.crt")
        # Python 3.13 made this the default. It rejects a CA without keyUsage, as old clusters have.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        # The CA may be an intermediate one. Python 3.9 has no name for X509_V_FLAG_PARTIAL_CHAIN.
        context.verify_flags |= 0x80000
        return context
