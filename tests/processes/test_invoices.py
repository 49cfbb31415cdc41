"""examples/invoices.py, under kills and a deploy."""

import random
import sqlite3
import sys
from contextlib import closing, suppress
from decimal import Decimal
from pathlib import Path

import pytest
import trio

from tests.support import ROOT, python

NEW_CHECK = """    if flow.version >= 2:
        await flow.call(check_sanctions, number=invoice.number)
    await flow.sleep(DELAY)
"""
CHECK = """
@tool(idempotent=True)
def check_sanctions(number: int) -> None:
    with closing(sqlite3.connect("bank.db", timeout=60)) as bank, bank:
        bank.execute("create table if not exists checks (invoice primary key, paid_before)")
        bank.execute("insert or ignore into checks select ?1, count(*) from payments where invoice = ?1", (number,))


@workflow(version=2)"""


def rows(table):
    with closing(sqlite3.connect("bank.db", timeout=60)) as bank, suppress(sqlite3.OperationalError):
        return bank.execute(f"select * from {table}").fetchall()
    return []


@pytest.mark.slow
async def test_each_invoice_is_paid_once_through_kills_and_a_new_check():
    code, chance = (ROOT / "examples/invoices.py").read_text(), random.Random(1)
    program = Path("invoices.py")
    program.write_text(code)
    for paid in sorted(chance.sample(range(1, 100), 3)) + sorted(chance.sample(range(100, 175), 2)):
        if paid >= 100:
            program.write_text(
                code.replace("    await flow.sleep(DELAY)\n", NEW_CHECK).replace("\n@workflow(version=1)", CHECK)
            )
        process = await trio.lowlevel.open_process([sys.executable, program])
        try:
            with trio.fail_after(120):
                while len(rows("payments")) < paid:
                    await trio.sleep(0.003)
        finally:
            process.kill()
            await process.wait()

    total = sum(Decimal(f"{number * 10}.25") for number in range(1, 201))
    assert await python(program) == (0, f"Paid {total} euros.\n", "")
    assert sorted(invoice for _, invoice, _ in rows("payments")) == list(range(1, 201))
    checks = dict(rows("checks"))
    assert 200 in checks and 1 not in checks and set(checks.values()) == {0}
