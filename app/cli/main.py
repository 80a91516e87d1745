"""The `labelfield` command."""

import argparse
import io
import os
import sys

from app.cli import compare, fit, refine, service, solve
from app.cli.exits import Exit, Failure
from app.cli.terminal import note


def main(words: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="labelfield", description="Markov random field inference over HTTP.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (service, refine, solve, compare, fit):
        module.register(commands)
    arguments = parser.parse_args(words)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot show must not cost the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = arguments.command(arguments)
        sys.stdout.flush()
        return int(code or 0)
    except Failure as failure:
        note(f"labelfield: {failure}")
        return failure.exit
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again as it flushes on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.FAILED
