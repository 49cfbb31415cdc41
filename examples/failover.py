"""Two `serve` processes on one database. A reply streams through one while the other, which writes it, is killed.

PIXIR_STORE=postgresql://… python examples/failover.py
"""

import json
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

TOKEN = secrets.token_urlsafe()


@contextmanager
def server() -> Iterator[tuple[subprocess.Popen[str], httpx.Client]]:
    serve = ["serve", "--agents", "serving:shop", "--port", "0", "--auto-resume"]
    with subprocess.Popen(
        [sys.executable, "-m", "pixir_py", *serve],
        cwd=Path(__file__).parent,
        env={**os.environ, "PIXIR_TOKEN": TOKEN},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert process.stdout
            url = process.stdout.readline().removeprefix("Serving at ").strip() or sys.exit("The server did not start.")
            headers = {"authorization": f"Bearer {TOKEN}"}
            with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client:
                yield process, client
        finally:
            process.terminate()


def main() -> None:
    with server() as (doomed, first), server() as (_, second):
        path = f"/sessions/{first.post('/sessions', json={}).raise_for_status().json()['id']}"
        with second.stream("GET", f"{path}/events") as stream:
            first.post(f"{path}/turns", json={"prompt": "Tell me about yourself."}).raise_for_status()
            shown = ""
            for event in (json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:")):
                if event["type"] == "text_delta":
                    print(event["text"], end="", flush=True)
                    if len(shown := shown + event["text"]) > 20 and doomed.poll() is None:
                        doomed.kill()
                        doomed.wait()
                        print("\n[the first server is killed; its lease has to lapse]", flush=True)
                elif event["type"] == "turn_claimed":
                    print("[the second server takes the turn, and asks the model again]", flush=True)
                elif event["type"] == "turn_ended":
                    print(f"\n[{event['status']}]")
                    return


if __name__ == "__main__":
    if not os.environ.get("PIXIR_STORE", "").startswith("postgres"):
        sys.exit("Set PIXIR_STORE to a postgresql:// URL.")
    main()
