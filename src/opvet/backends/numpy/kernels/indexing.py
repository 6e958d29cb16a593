"""Reading and writing at given positions."""

import numpy as np

take = np.take
take_along_axis = np.take_along_axis
