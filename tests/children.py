"""Child processes that start at once: on Linux they are forked from one that has imported the libraries."""

import multiprocessing
import os
import socket
import sys
from pathlib import Path

COMMAND = "import sys, odstkit.cli; sys.exit(odstkit.cli.main())"
CONTEXT = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
CONTEXT.set_forkserver_preload(["odstkit.api.comparing", "odstkit.figures.report", "torch._dynamo", "torchvision"])


def _run(program, arguments, variables, log):
    os.environ.clear()
    os.environ.update(variables)
    with log.open("a") as file:
        os.dup2(file.fileno(), 1), os.dup2(file.fileno(), 2)
    sys.argv[1:] = arguments
    exec(program, {"__name__": "__main__"})


class Child:
    """Runs a program in the working folder. All children there write to the same `output`."""

    def __init__(self, program, *arguments, **variables):
        self._log = Path(".children.log").absolute()
        given = program, list(map(str, arguments)), dict(os.environ) | variables, self._log
        self.process = CONTEXT.Process(target=_run, args=given, daemon=True)
        self.process.start()

    @property
    def output(self):
        return self._log.read_text()

    def wait(self):
        self.process.join(300)
        print(self.output)
        return self.process.exitcode

    def kill(self):
        self.process.kill()
        self.process.join()


def command(*arguments):
    return Child(COMMAND, *arguments)


def two_ranks(program, *arguments):
    """With the variables that torchrun sets."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
    shared |= {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    return [Child(program, *arguments, RANK=rank, LOCAL_RANK=rank, **shared) for rank in "01"]
