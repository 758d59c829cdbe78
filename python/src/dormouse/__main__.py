"""`python -m dormouse` is the `dormouse` command."""

from _dormouse_binary import main

main()
