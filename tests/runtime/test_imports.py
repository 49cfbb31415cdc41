import json

from pixir_py.testing import serve_model
from tests.support import echo, python

LATE = ["chardet", "cronsim", "docstring_parser", "jsonschema", "markdown_it", "psycopg", "starlette", "yaml"]
PROGRAM = """
import json, sys, trio
from pixir_py import Agent, conversation, open_runtime
from pixir_py.providers import OpenAIChat

async def main():
    async with open_runtime([Agent("a", OpenAIChat("m", base_url=sys.argv[1]))], store="sqlite:a.db") as runtime:
        print(json.dumps([await conversation.chat(await conversation.start(runtime), "hi"), list(sys.modules)]))

trio.run(main)
"""


async def test_a_plain_turn_imports_no_library_that_it_does_not_use():
    async with serve_model(echo) as server:
        status, output, errors = await python("-c", PROGRAM, server.url)
    assert (status, errors) == (0, "")
    text, modules = json.loads(output)
    assert (text, [name for name in LATE if name in modules]) == ("re: hi", [])
