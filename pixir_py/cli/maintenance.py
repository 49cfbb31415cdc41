"""The commands import, export, copy, doctor, vacuum and prune."""

import errno
import os
import sys
from argparse import Namespace
from contextlib import suppress

from .. import CorruptLog, InvalidInput, PixirError, SessionExists, StoreError, conversation, transfer
from .config import load_agents, store_for
from .sessions import complete, open_existing, open_session, open_store
from .settings import Project
from .terminal import Exit, note, print_json, print_lines, report, seconds


async def import_(args: Namespace) -> Exit:
    # A pattern such as sessions/* names both files of a PicoClaw pair.
    companions = {x.removesuffix(".jsonl") + ".meta.json" for x in args.files if x.endswith(".jsonl")}
    files = [x for x in dict.fromkeys(args.files) if x not in companions]
    if args.id is not None and len(files) > 1:
        raise InvalidInput("--id names one session, so give one file with it.")
    code, agents = Exit.DONE, load_agents(args.agents)
    async with open_store(store_for(Project.find(), args), agents) as runtime:
        for file in files:
            try:
                done = await transfer.import_file(runtime, file, agent=args.agent, id=args.id)
            except StoreError:
                raise
            except PixirError as error:
                note(f"pixir-py: {error}")
                code = Exit.ERROR
                continue
            for imported in done, *done.others:
                id, count, warnings = imported.session.id, imported.messages, imported.warnings
                note(*(f"warning: {warning}" for warning in warnings))
                record = {"file": file, "id": id, "messages": count, "warnings": warnings}
                outcome = f"Imported {id}: {count} message{'s' * (count != 1)}."
                report(record, outcome, as_json=args.json, say=print_lines)
    return code


async def export(args: Namespace) -> None:
    async with open_session(args) as session:
        data = (await transfer.export_session(session, args.format)).encode()
    if args.output is None:
        sys.stdout.buffer.write(data)
        return
    try:
        with open(args.output, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:  # noqa: ASYNC230
            file.write(data)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # Half an export must not pass for a backup.
            with suppress(OSError):
                os.unlink(args.output)
        raise InvalidInput(f"{args.output} cannot be made: {error.strerror}. Give --output another name.") from None


async def copy(args: Namespace) -> Exit:
    done = 0

    def show(copied: transfer.Copied, total: int) -> None:
        nonlocal done
        done += 1
        if args.json:
            print_json({"id": copied.id, "status": copied.status, "problem": copied.problem})
        elif sys.stderr.isatty() and (done == total or done % (total // 200 + 1) == 0):
            bar = ("█" * (30 * done // total)).ljust(30, "·")
            print(f"\r{bar} {done:,}/{total:,}", end="\n" * (done == total), file=sys.stderr, flush=True)

    source_url, target_url = (Project.find().store() if x == "default" else x for x in (args.source, args.target))
    async with open_existing(source_url) as source, open_store(target_url) as target:
        known = [info.id for info in await conversation.list_sessions(source, children=True)] if args.session else []
        ids = args.session and [complete(id, known, "sessions") for id in args.session]
        results = await transfer.copy_sessions(source, target, ids=ids, on_progress=show)
    note(*(f"pixir-py: {copied.problem}" for copied in results if copied.problem))
    copied_count, unchanged, failed = (sum(x.status == s for x in results) for s in ("copied", "unchanged", "failed"))
    note(f"{copied_count:,} copied, {unchanged:,} already there, {failed:,} failed.")
    return Exit.ERROR if failed else Exit.DONE


async def doctor(args: Namespace) -> Exit:
    async with open_existing(args.store) as runtime:
        count, findings = await transfer.diagnose(runtime)
        for finding in findings:
            saved, outcome = None, ""
            if args.salvage and finding.kind == "damaged":
                try:
                    saved = (await transfer.salvage(runtime, finding.session_id)).id
                    outcome = f" What could be read is now session {saved}."
                except (SessionExists, CorruptLog) as error:
                    outcome = f" {error.message}"
            record = {"id": finding.session_id, "kind": finding.kind, "message": finding.message, "saved": saved}
            report(record, f"{finding.session_id}: {finding.message}{outcome}", as_json=args.json, say=print_lines)
    damaged = sum(finding.kind != "remark" for finding in findings)
    hint = " Add --salvage to save what can be read." if damaged and not args.salvage else ""
    note(f"Sessions read: {count:,}. Unreadable: {damaged:,}.{hint}")
    return Exit.ERROR if damaged else Exit.DONE


async def vacuum(args: Namespace) -> None:
    async with open_session(args) as session:
        await conversation.vacuum(session)


async def prune(args: Namespace) -> None:
    age = seconds(args.older_than, "--older-than")
    statuses = {"status": args.status} if args.status else {}
    async with open_existing(args.store) as runtime:
        ids = await conversation.prune(runtime, older_than=age, dry_run=args.dry_run, **statuses)
    for id in ids:
        report({"id": id}, id, as_json=args.json, say=print_lines)
    note(f"Sessions {'that would be ' if args.dry_run else ''}deleted: {len(ids):,}.")
