"""The command line: a module a command. Each imports what is slow only once it runs."""
