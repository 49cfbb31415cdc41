"""The commands rate, spending and undelivered."""

import csv
import io

import pytest

from pixir_py import Agent, Price
from pixir_py.sync import conversation, open_runtime
from pixir_py.testing import ScriptedProvider
from tests.cli.test_cli import objects
from tests.cli.test_commands import refused
from tests.support import echo

ACCOUNTS = [" =1+1", "@x", 'a,"b"\n\x1b[2J', "acme"]


@pytest.fixture(autouse=True)
def sessions(monkeypatch):
    def down(message):
        raise OSError("The chat\x1b[2J is down.")

    monkeypatch.setenv("PIXIR_STORE", "sqlite:s.db")
    agent = Agent("a", ScriptedProvider(echo, model="m"), prices={"m": Price(input=1, output=1)}, outbox=down)
    with open_runtime([agent], store="sqlite:s.db") as runtime:
        for n, account in enumerate(ACCOUNTS):
            conversation.chat(conversation.start(runtime, id=f"s{n}", create=True, account=account), "Hi.")


def test_a_disliked_session_is_found(cli):
    assert cli("rate", "s1", "1", "down", "--note", "Rude.", "--by", "lead")[0] == 0
    assert refused(cli("rate", "s1", "2", "down"), "no turn 2", 1)
    assert [x["id"] for x in objects(cli("sessions", "--rating", "down", "--json")[1])] == ["s1"]
    assert "down by lead Rude." in cli("replay", "s1")[1]


def test_spending_is_a_table_json_or_csv_without_formulas(cli):
    table = cli("spending", "--by", "account", "model")[1]
    assert table.split()[:3] == ["ACCOUNT", "MODEL", "REQUESTS"] and table.count("\n") == 5 and "\x1b" not in table
    assert [(x["account"], x["requests"]) for x in objects(cli("spending", "--by", "account", "--json")[1])] == [
        (account, 1) for account in ACCOUNTS
    ]
    rows = list(csv.DictReader(io.StringIO(cli("spending", "--by", "day,account", "--csv")[1])))
    assert [row["account"] for row in rows] == ["' =1+1", "'@x", 'a,"b"\\n\\x1b[2J', "acme"]
    assert all(float(row["cost"]) > 0 for row in rows)
    assert cli("spending", "--until", "2000-01-01") == (0, "", "Nothing was spent.\n")
    assert refused(cli("spending", "--by", "tenant"), "account")
    assert refused(cli("spending", "--since", "yesterday"), "2027-01-04")


def test_undelivered_messages_are_listed_retried_and_given_up(cli):
    table = cli("undelivered")[1]
    assert table.count("OSError: The chat") == 4 and "\x1b" not in table
    (owed,) = objects(cli("undelivered", "s2", "--json")[1])
    assert cli("undelivered", "--give-up", owed["key"][:12])[0] == 0
    assert refused(cli("undelivered", "--give-up", owed["key"]), "No message")
    assert cli("undelivered", "s2") == (0, "", "Nothing is owed.\n")
    assert cli("undelivered", "--retry")[2].endswith(": 3.\n")
