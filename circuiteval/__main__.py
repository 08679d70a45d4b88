import io
import sys

from circuiteval.cli.main import main

if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A character that the terminal's encoding lacks is spelled out, as it is on stderr.
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(main(sys.argv[1:]))
