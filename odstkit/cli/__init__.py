"""The `odstkit` command. It parses the arguments, calls the command's function, and turns errors into one message."""

import io
import sys
from collections.abc import Sequence

from odstkit.cli import commands
from odstkit.cli.arguments import parser
from odstkit.errors import OdstError, is_out_of_memory


def main(arguments: Sequence[str] | None = None) -> int:
    args = parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name that the terminal cannot show must not end a run.
    try:
        getattr(commands, args.command)(args)
    except KeyboardInterrupt:
        print("\nInterrupted. The same command goes on from here.", file=sys.stderr)
        return 130
    except (OdstError, OSError) as error:
        remedy = ". Check the path, its permissions and the free space." if isinstance(error, OSError) else ""
        print(f"Error: {error}{remedy}", file=sys.stderr)
        return 1
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        print("Error: out of memory. Lower batch_size or image_size with --set.", file=sys.stderr)
        return 1
    return 0
