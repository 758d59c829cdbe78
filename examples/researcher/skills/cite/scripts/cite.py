"""Prints a citation of the page whose title and URL are the arguments."""

import sys
from datetime import date

title, url = sys.argv[1:]
print(f'Source: "{title}", {url}, read on {date.today()}.')
