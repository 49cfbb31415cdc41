import httpx
import pytest

from pixir_py import ProviderError, conversation
from pixir_py.providers import Ollama, OpenAIChat
from pixir_py.providers.endpoint import find_base
from pixir_py.providers.presets import PRESETS
from pixir_py.testing import serve_model
from tests.providers.support import Wire

ADDRESSES = [
    "https://api.example/v1",
    "https://api.example:443/v1/",
    "http://api.example:80",
    "https://api.example:8443/a/b",
    "HTTPS://API.Example/V1",
    "http://[::1]:8000/v1",
    "https://bücher.example/v1",
    "https://api.example/two words/é/v1",
    "https://api.example/two%20words/v1",
    "https://name:p%40ss@api.example/v1?key=a%20b&x=é#part",
]


@pytest.mark.parametrize("text", ADDRESSES)
async def test_a_request_goes_to_the_apis_path_under_the_base(text):
    wire, base = Wire("chat"), httpx.URL(text)
    await conversation.complete(wire.provider(base_url=text), "go")
    url = wire.requests[0].url
    assert (url.netloc, url.path, url.query) == (base.netloc, f"{base.path.rstrip('/')}/chat/completions", base.query)
    assert wire.requests[0].headers.get("authorization") == ("Basic bmFtZTpwQHNz" if base.userinfo else None)


@pytest.mark.parametrize("text", ADDRESSES)
def test_the_address_that_stored_messages_name_stays_the_same(text):
    """Private reasoning is sent back only to the address that it came from."""
    url = httpx.URL(text)
    assert OpenAIChat("m", base_url=text)._endpoint.address == f"{url.scheme}://{url.netloc.decode()}{url.path}".rstrip(
        "/"
    )


async def test_no_log_shows_a_login_or_a_query(caplog, transport):
    caplog.set_level("INFO")
    async with serve_model(["fine"]) as server:
        provider = server.provider(base_url=server.url.replace("//", "//me:hunter2@") + "?key=hunter2")
        await conversation.complete(provider, "go")
    assert f"{server.url}/chat/completions" in caplog.text and "hunter2" not in caplog.text + repr(provider)


@pytest.mark.parametrize(("host", "port"), [("box", 11434), ("box:80", 80), (":9000", 9000), ("http://box", 80)])
def test_ollamas_port_is_the_default_only_for_a_bare_host(host, port):
    assert Ollama("m", base_url=host)._endpoint.base.port == (None if port == 80 else port)


@pytest.mark.parametrize(
    "text", ["api.example/v1", "ftp://a/", "http://", "http://a:port", "http://a:70000", "http://[::1", "http://a\nb/"]
)
def test_a_bad_url_is_refused_and_not_quoted(text):
    with pytest.raises(ProviderError, match=r"^base_url must be a URL, such as https://api\.openai\.com/v1\.$"):
        OpenAIChat("m", base_url=text)


def test_azures_version_is_added_and_the_rest_of_the_query_kept():
    base = find_base(PRESETS["azure"], "https://name.example/openai/deployments/d?flag=&a=b")
    assert base.query.startswith(b"flag=&a=b&api-version=")
