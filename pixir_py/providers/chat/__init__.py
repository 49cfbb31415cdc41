"""OpenAI's Chat Completions API, which most other servers speak too."""

from ..endpoint import Service
from ..http import HTTPProvider
from ..protocol import ReplyStream, Request
from .decode import ChatDecoder
from .encode import encode_request


class OpenAIChat(HTTPProvider):
    """A model behind Chat Completions. `base_url` and `api_key` default to the environment's."""

    service = Service("https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY")
    path = "/chat/completions"

    def _encode(self, request: Request) -> bytes:
        return encode_request(request, self.model, self._origin)

    def _decoder(self, request: Request, stream: ReplyStream) -> ChatDecoder:
        return ChatDecoder(stream, self._origin, request.max_reply_chars)
