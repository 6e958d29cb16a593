"""Code that runs in other interpreters: Python 3.7 or later, without opvet installed.

It may import the standard library and, relatively, its own siblings.
"""
