"""`python -m nnkiln`."""

from nnkiln.cli.main import main

main()
