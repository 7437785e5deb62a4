"""The command line: argument parsing, commands and terminal output."""
