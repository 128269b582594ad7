"""The `rsc` command. A subcommand is imported only when it is called, since most need no torch."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from shards.errors import Failure, UserError, suggest

COMMANDS = {
    "prepare": "write a corpus as shards",
    "inspect": "count the cycles of a data set",
    "verify": "check every file of a data set against its digest",
    "preview": "show the examples that training would see",
    "train": "train and score a model in one process",
    "evaluate": "score saved models on a data set",
    "predict": "label recordings with saved models",
    "calibrate": "set a saved model's sensitivity or specificity",
    "export": "write a model to hand over, with an ONNX graph and a model card",
    "embed": "write a model's embeddings of a data set or of files",
    "mistakes": "write a page of a run's most confident errors, with their audio",
    "check": "test this machine's GPUs with every recipe, and write a report",
    "sweep": "run, submit or follow a list of runs",
    "report": "write the HTML page and the tables of a run or a sweep",
}


class Parser(argparse.ArgumentParser):
    """Reports a mistake in one line, and takes no abbreviations."""

    def __init__(self, prog: str, description: str | None = None, **options: object) -> None:
        super().__init__(prog, description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if os.getpid() == 1:  # a container's first process ignores a signal that it has no handler for
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        if name in ("-h", "--help"):
            print("usage: rsc COMMAND [--help]\n\nTrain respiratory sound classifiers.\n")
            print("\n".join(f"  {command:11}{purpose}" for command, purpose in COMMANDS.items()))
        elif name in COMMANDS:
            importlib.import_module(f"rsc_dist.commands.{name}").main(rest)
        else:
            raise UserError(f"there is no command {name}. {suggest(name, COMMANDS)}")
        sys.stdout.flush()
    except Failure as error:
        print(f"rsc: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `rsc preview | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0
