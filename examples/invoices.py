"""Pay 200 invoices with a workflow. Kill it at any moment and run it again: each is paid once.

    python examples/invoices.py

It keeps invoices.db and bank.db in the current folder. The model is a stand-in, and so is the manager who approves.
"""

import json
import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import trio

from pixir_py import Agent, Flow, StepFailed, ToolContext, call, conversation, open_runtime, tool, workflow
from pixir_py.testing import ScriptedProvider

DELAY = timedelta(seconds=0.1)  # two days, in a real office


@dataclass
class Invoice:
    number: int
    vendor: str
    amount: Decimal


def read(request):
    number, vendor, amount = re.findall(r"Invoice (\d+) from (.+) for (\S+) euros", request.messages[0].text)[0]
    return json.dumps({"number": int(number), "vendor": vendor, "amount": amount})


reader = Agent("reader", ScriptedProvider(read), instructions="Extract the invoice's number, vendor and amount.")


@tool(idempotent=True, review=lambda arguments: Decimal(arguments["invoice"]["amount"]) > 1_800)
def pay(ctx: ToolContext, invoice: Invoice) -> Decimal:
    """Pay an invoice. The bank ignores a key that it has seen, so a payment that a crash cut short is sent again."""
    with closing(sqlite3.connect("bank.db", timeout=60)) as bank, bank:
        bank.execute("create table if not exists payments (key primary key, invoice, amount)")
        bank.execute(
            "insert or ignore into payments values (?, ?, ?)", (ctx.call_id, invoice.number, str(invoice.amount))
        )
    return invoice.amount


@workflow(version=1)
async def pay_invoice(flow: Flow, text: str) -> Decimal:
    """Read an invoice, and pay it after a delay. Gives the amount that was paid."""
    invoice = await flow.ask(reader, text, output=Invoice)
    await flow.sleep(DELAY)
    try:
        return await flow.call(pay, invoice=invoice)
    except StepFailed as failure:
        if failure.outcome != "denied":
            raise
        return Decimal(0)


@workflow
async def pay_all(flow: Flow, texts: list[str]) -> Decimal:
    """Pay a batch of invoices, and give the total."""
    amounts = await flow.gather(*(flow.call(pay_invoice, text=text) for text in texts), limit=25)
    return sum(amounts, Decimal(0))


async def manager(batch):
    """Approve each large payment, whether it was asked for before this process began or later."""
    async with conversation.subscribe(batch, after=0) as events:
        async for event in events:
            if event.type == "review_parked":
                await conversation.decide(batch, event.review_id, approve=True, by="manager")
            if event.type == "turn_ended":
                return


async def main():
    texts = [f"Invoice {n} from Vendor {n % 7} for {n * 10}.25 euros" for n in range(1, 201)]
    async with open_runtime([Agent("billing", tools=[pay_all]), reader], store="sqlite:invoices.db") as runtime:
        batch = await conversation.start(runtime, id="december", create=True)
        await conversation.send(batch, call(pay_all, texts=texts), request_id="december")  # a repeat starts nothing
        await manager(batch)
        result = await conversation.wait(batch)
        print(f"Paid {result.value} euros." if result.status == "done" else result.explain())


if __name__ == "__main__":
    trio.run(main)
