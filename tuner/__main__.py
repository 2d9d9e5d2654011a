"""The entry point of `tuner` and of `python -m tuner`."""

from importlib import import_module

from tuner.interrupts import run_interruptibly


def main() -> None:
    run_interruptibly(lambda: import_module("tuner.cli.app").main())  # Ctrl-C may strike an import.


if __name__ == "__main__":
    main()
