"""The kernels that `opvet check` holds to the catalogue's references."""

import tinyops

import opvet

opvet.Check("softmax", tinyops.softmax, backend="numpy", dtypes=["float32", "float64"])
opvet.Check("softplus", tinyops.softplus, backend="numpy", dtypes=["float32", "float64"])
