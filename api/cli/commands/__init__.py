"""The subcommands. Each module has a click command called `command`, and is imported only when it is run."""
