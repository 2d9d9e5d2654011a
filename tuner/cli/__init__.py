"""The command line: arguments in, tables and an exit status out."""
