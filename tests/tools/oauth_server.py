"""An MCP server on the given port that is its own authorization server, both by the SDK. Its state is in memory.

Whoever the file `user` names is at the browser. A tool makes all access tokens, or all of a user's tokens, invalid.
"""

import secrets
import sys
import time
from pathlib import Path

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.auth import OAuthToken

clients, codes, access, refresh = {}, {}, {}, {}


class Authority:
    async def get_client(self, client_id):
        return clients.get(client_id)

    async def register_client(self, client):
        clients[client.client_id] = client

    async def authorize(self, client, params):
        if (user := Path("user").read_text()) == "nobody":
            return construct_redirect_uri(str(params.redirect_uri), error="access_denied", state=params.state)
        code, given = secrets.token_hex(), params.model_dump(exclude={"state", "scopes"})
        codes[code] = AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 60, client_id=client.client_id, subject=user, **given
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return codes.get(code)

    async def exchange_authorization_code(self, client, code):
        return issue(codes.pop(code.code))

    async def load_refresh_token(self, client, token):
        return refresh.get(token)

    async def exchange_refresh_token(self, client, token, scopes):
        return issue(refresh.pop(token.token))

    async def load_access_token(self, token):
        return access.get(token)

    async def revoke_token(self, token):
        forget(token.subject)


def issue(grant):
    first, second = f"hunter{secrets.token_hex()}", f"hunter{secrets.token_hex()}"
    owner = {"client_id": grant.client_id, "scopes": [], "subject": grant.subject}
    access[first], refresh[second] = AccessToken(token=first, **owner), RefreshToken(token=second, **owner)
    return OAuthToken(access_token=first, refresh_token=second, expires_in=3600)


def forget(user):
    Path("revoked").write_text(user)
    for tokens in access, refresh:
        for token in [token for token, held in tokens.items() if held.subject == user]:
            del tokens[token]


base = f"http://127.0.0.1:{sys.argv[1]}"
settings = AuthSettings(
    issuer_url=base,
    resource_server_url=f"{base}/mcp",
    validate_token_resource=False,
    client_registration_options=ClientRegistrationOptions(enabled=True),
    revocation_options=RevocationOptions(enabled=True),
)
server = MCPServer("test", log_level="CRITICAL", auth_server_provider=Authority(), auth=settings)


@server.tool()
def who() -> str:
    return get_access_token().subject


@server.tool()
def quote() -> str:
    raise ToolError(f"I do not like {get_access_token().token}")


@server.tool()
def invalidate(user: str = "") -> str:
    forget(user) if user else access.clear()
    return "done"


uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
