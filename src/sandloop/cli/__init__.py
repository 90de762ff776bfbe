"""The command line: a thin file for each command. Each imports what it needs when it is called."""
