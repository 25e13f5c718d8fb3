"""Calls of the Kubernetes API, as the installer's service account."""

import http.client
import json
import ssl
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ..errors import Refusal, printable

_MANIFESTS = "apply this release's manifests"
_TRIES, _LONGEST_WAIT = 5, 60
_HINTS = {
    401: "check the node's clock, and that the pod's service account still exists",
    404: "see that the node, the installer's namespace and this release's manifests exist",
    409: "another writer came first, and the installer tries again",
    429: "it is overloaded or limits this client, and the installer tries again",
    500: "check its health and its admission webhooks; the installer tries again",
}


class ApiError(Refusal):
    def __init__(self, problem: str, hint: str, status: int = 0, retry_after: str = "") -> None:
        super().__init__(problem, hint)
        self.status = status
        self.retry_after = retry_after


class Api:
    """It connects directly: no proxy can reach a Service's address."""

    def __init__(self, account: Path, environ: Mapping[str, str]) -> None:
        self.host = environ["KUBERNETES_SERVICE_HOST"]
        self.port = int(environ["KUBERNETES_SERVICE_PORT"])
        self.account = account

    def call(self, method: str, path: str, body: object = None) -> Any:
        """As client-go does, wait for as long as a busy server asks, and try again."""
        for _ in range(_TRIES - 1):
            try:
                return self._send(method, path, body)
            except ApiError as error:
                if not error.retry_after.isdecimal():
                    raise
                time.sleep(min(int(error.retry_after), _LONGEST_WAIT))
        return self._send(method, path, body)

    def _send(self, method: str, path: str, body: object) -> Any:
        # Only a strategic patch sets one of a pod's conditions, and leaves the others.
        patch = "strategic-merge-patch" if "/pods/" in path else "merge-patch"
        kind = f"application/{patch}+json" if method == "PATCH" else "application/json"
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
        wait = response.getheader("Retry-After", "")
        raise ApiError(f"{problem}: {printable(reason, 600)}", hint, response.status, wait)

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
