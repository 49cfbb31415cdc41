"""The support example, driven over HTTP as its users would, and killed between the steps."""

import base64
import json
import os
import re
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from tests.support import ROOT, picture

CARD = "4111 1111 1111 1111"
SERVE = """
import sys, time, uvicorn
now = time.time
time.time = lambda: now() + float(sys.argv[2])
uvicorn.run("examples.support.app:app", fd=int(sys.argv[1]), log_level="warning")
"""


class Service:
    """The example's server, whose socket outlives it."""

    def __init__(self):
        self.socket, self.process, self.clients = socket.create_server(("127.0.0.1", 0)), None, []
        self.env = os.environ | {"PYTHONPATH": str(ROOT)}

    def restart(self, seconds_later=0):
        self.kill()
        with open("printed", "a") as printed:
            command = [sys.executable, "-c", SERVE, str(self.socket.fileno()), str(seconds_later)]
            self.process = subprocess.Popen(
                command, pass_fds=[self.socket.fileno()], env=self.env, stdout=printed, stderr=printed
            )

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def client(self, *claim):
        command = [sys.executable, "-m", "examples.support.tenants", *claim]
        token = subprocess.check_output(command, env=self.env, text=True).strip()
        url = f"http://127.0.0.1:{self.socket.getsockname()[1]}/agent"
        headers = {"authorization": f"Bearer {token}", "connection": "close"}
        self.clients.append(httpx.Client(base_url=url, headers=headers, timeout=60))
        return self.clients[-1]


@pytest.fixture
def service():
    yield (service := Service())
    service.kill()
    for opened in service.socket, *service.clients:
        opened.close()


def eventually(look):
    deadline = time.monotonic() + 60
    while not (found := look()):
        assert time.monotonic() < deadline, Path("printed").read_text()
        time.sleep(0.02)
    return found


def settled(client, id, turns):
    """The session's status and its last message, once it has had this many turns and stopped."""
    info = eventually(
        lambda: (
            (x := client.get(f"/sessions/{id}").json())["turns"] == turns
            and x["status"] not in ("running", "orphaned")
            and x
        )
    )
    return info["status"], client.get(f"/sessions/{id}/history").json()[-1]["text"]


def say(client, id, prompt, **more):
    receipt = client.post(f"/sessions/{id}/turns", json={"prompt": prompt, **more}).raise_for_status().json()
    return settled(client, id, receipt["turn"])


def stored():
    return b"".join(file.read_bytes() for file in Path().glob("support.db*") if file.is_file())


@pytest.mark.slow
def test_a_customers_whole_story(service):
    customer, staff = service.client("acme", "customer", "c1"), service.client("acme", "staff", "s1")
    stranger = service.client("globex", "customer", "c1")
    service.restart()
    customer.post("/sessions", json={"id": "t"}).raise_for_status()
    pdf = {"base64": base64.b64encode(picture("PDF")).decode(), "name": "invoice.pdf"}
    answer = "You work in triage. Be brief. I read: Marker, my card is [card] invoice.pdf"
    assert say(customer, "t", f"Marker, my card is {CARD}", files=[pdf]) == ("finished", answer)
    say(customer, "t", "buy tea milk jam")
    assert sorted(customer.get("/sessions/t/state").json()["cart"]) == ["jam", "milk", "tea"]
    assert json.loads(say(customer, "t", "compare a b c")[1]) == ["A is fine.", "B is fine.", "C is fine."]
    assert "is set for" in say(customer, "t", "remind 3600")[1]

    assert say(customer, "t", "return the kettle")[0] == "waiting"
    service.restart()
    (question,) = customer.get("/waits").json()
    customer.post(f"/sessions/t/waits/{question['call_id']}", json={"value": "Dock 4"}).raise_for_status()
    (hook,) = eventually(lambda: re.findall("go to Dock 4, then POST (.*)", Path("printed").read_text()))
    service.restart()
    hook = str(customer.base_url.join(hook))
    assert customer.post(hook + "0", json={"tracking": "forged"}).status_code == 403
    assert [customer.post(hook, json={"tracking": x}).status_code for x in ("T1", "T1", "T2")] == [200, 200, 409]
    assert settled(customer, "t", 5) == ("finished", '{"tracking": "T1"}')

    assert say(customer, "t", "refund 50")[0] == "waiting"
    service.restart()
    (review,) = staff.get("/reviews").json()
    path, lower = f"/sessions/t/reviews/{review['id']}", {"approve": True, "arguments": {"amount": 30}}
    assert review["reason"].startswith("Refunds over 20") and customer.post(path, json=lower).status_code == 403
    staff.post(path, json=lower).raise_for_status()
    assert "Paid 30 to card [card]." in settled(customer, "t", 6)[1]

    service.restart(seconds_later=3600)
    assert settled(customer, "t", 7) == ("finished", "You work in billing. Be brief. I read: Is all well?")

    assert stranger.get("/sessions/t").status_code == 404
    assert stranger.post("/sessions", json={"agent": "billing"}).status_code == 400
    stranger.post("/sessions", json={"id": "u"}).raise_for_status()
    assert "Be formal." in say(stranger, "u", "Hello.")[1]
    assert say(stranger, "u", "Hello again.")[0] == "error"

    customer.post("/sessions/t/ratings", json={"turn": 6, "rating": "down"}).raise_for_status()
    (disliked,) = staff.get("/sessions?rating=down").json()
    assert (disliked["id"], customer.get("/spending").status_code) == ("t", 403)

    assert customer.get("/sessions/t/requests").status_code == 403
    sent = staff.get("/sessions/t/requests?turn=6").json()
    assert [one["instructions"].split()[3] for one in sent] == ["triage.", "billing.", "billing."]

    def python(*words):
        return subprocess.run([sys.executable, "-m", *words], env=service.env, capture_output=True, text=True)

    Path("complaints").mkdir()
    python("pixir_py", "export", "--store", "sqlite:support.db", "t", "-o", "complaints/t.jsonl").check_returncode()
    recipe = python("pytest", "-p", "no:cacheprovider", "--pyargs", "examples.support.test_complaints")
    assert "1 passed" in recipe.stdout, recipe.stdout
    with closing(sqlite3.connect("tenants.db")) as db, db:
        db.execute("UPDATE tenants SET instructions = 'Be warm.' WHERE name = 'acme'")
    changed = python("pixir_py", "rerun", "complaints/t.jsonl", "--agent-for", "examples.support.app:agent_for")
    assert changed.returncode == 1 and "+ You work in researcher. Be warm." in changed.stdout

    def warehouse():
        rows = map(json.loads, Path("warehouse.jsonl").read_text().splitlines())
        return [(row["seq"], row["type"]) for row in rows if row["session"] == "t"]

    last = customer.get("/sessions/t").json()["seq"]
    eventually(lambda: len(warehouse()) >= last)
    assert b"Marker" in stored() and CARD.encode() not in stored()
    erasure = str(staff.base_url.join("/customers/c1"))
    assert customer.delete(erasure).status_code == 403
    assert len(staff.delete(erasure).json()) == 4 and stranger.get("/sessions/u").status_code == 200
    eventually(lambda: b"Marker" not in stored() and warehouse()[-1][1] == "session_deleted")
    assert [seq for seq, kind in warehouse() if kind != "session_deleted"] == list(range(1, last + 1))
    (spent,) = staff.get("/spending?by=account").json()
    assert (spent["account"], spent["usage"]) == ("acme", pytest.approx(disliked["usage"]))

    service.process.terminate()
    service.process.wait(60)
    assert [line.split(",")[0] for line in Path("printed").read_text().splitlines()] == [
        "Carrier: go to Dock 4",
        "Bank: pay 30",
    ]
