"""Judging a problem that is too large for the error models to take whole. See docs/large.md.

`probing` and `cuts` find the axes along which `pieces` of it are problems of their own. `Sliced`
then runs the reference plainly on each slice, and `screen`s every element. Only the `referee`,
which puts a small piece to the ordinary error models, can fail a kernel.
"""
