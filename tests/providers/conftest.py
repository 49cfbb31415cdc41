import httpx
import pytest

from pixir_py.providers import admission


@pytest.fixture(params=["direct", "httpx"])
def transport(request, monkeypatch):
    """Connections use our own transport, and then httpx's, which proxied requests use."""
    if request.param == "httpx":
        monkeypatch.setattr(admission, "DirectTransport", lambda tls: httpx.AsyncHTTPTransport(verify=tls or False))
