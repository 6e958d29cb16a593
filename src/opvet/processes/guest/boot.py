"""Run a module of this folder or of FOLDER: python boot.py FOLDER MODULE ARGUMENT..."""

import os
import sys

if __name__ == "__main__":
    if sys.version_info < (3, 7):  # noqa: UP036
        sys.exit("opvet needs Python 3.7 or later to run this file")
    here = os.path.dirname(os.path.abspath(__file__))
    if sys.path and os.path.realpath(sys.path[0]) == os.path.realpath(here):
        del sys.path[0]
    # A package of its own name leaves the tests free to import opvet, or not to have it.
    package = sys.modules.setdefault("_opvet", type(sys)("_opvet"))
    package.__path__ = [here, *filter(None, sys.argv[1:2])]
    __import__("_opvet." + sys.argv[2], fromlist=["main"]).main(*sys.argv[3:])
