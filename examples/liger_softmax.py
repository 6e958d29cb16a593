import os

import opvet

os.environ["TRITON_INTERPRET"] = "1"  # On a GPU, drop this line and add devices="cuda".
from liger_kernel.ops.softmax import LigerSoftmaxFunction as Softmax

domain = opvet.Domain(ranks=2, nonempty=True, max_size={0: 4, -1: 32768})
opvet.Check("softmax", lambda x: Softmax.apply(x), backend="torch", dtypes="float32", domain=domain)
