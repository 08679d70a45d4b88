import sys

from circuiteval.cli.main import program

if __name__ == "__main__":
    sys.exit(program())
