"""`run` and `check` over the workers of a Dask cluster."""
