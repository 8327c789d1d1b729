"""A user's script: `two_searches.py FOLDER [--always-overwrite]`. TROUBLE=crawl slows its second search."""

import os
import sys
import time

import es_engine as es


def sphere(x):
    return x @ x


def slow_sphere(x):
    if os.environ.get("TROUBLE") == "crawl" and not os.path.exists("go"):
        time.sleep(0.3)
    return x @ x


folder = sys.argv[1]
overwrite = "--always-overwrite" in sys.argv
first = es.minimize(sphere, [3.0, 3.0], max_generations=3, out=f"{folder}/first", overwrite=overwrite)
es.minimize(slow_sphere, first.x, max_generations=40, out=f"{folder}/second", overwrite=overwrite)
