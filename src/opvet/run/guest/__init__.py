"""Code that runs in the tests' interpreters, under the rules of `opvet.processes.guest`."""

import os

FOLDER = os.path.dirname(__file__)
