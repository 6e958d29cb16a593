"""Stands in for MIOpenDriver on a GPU: stores a tuning for one forward 2-D float32 layer.

It spells its keys by itself, so that a wrong command cannot hide behind opvet's own parser.
"""

import os
import sys
from pathlib import Path

assert sys.argv[1] == "conv"
assert os.environ["MIOPEN_FIND_ENFORCE"] == "3"
flags = dict(zip(sys.argv[2::2], sys.argv[3::2], strict=True))
assert flags["-F"] == "1"
assert "-S" not in flags
n, c, k, h, w, y, x, p, q, u, v, dh, dw = (int(flags[f"-{letter}"]) for letter in "nckHWyxpquvlj")
out_h, out_w = (h + 2 * p - dh * (y - 1) - 1) // u + 1, (w + 2 * q - dw * (x - 1) - 1) // v + 1
folder = Path(os.environ["MIOPEN_USER_DB_PATH"])
folder.mkdir(parents=True, exist_ok=True)
for ending, line in {
    "ufdb": f"{c}-{h}-{w}-{y}x{x}-{k}-{out_h}-{out_w}-{n}-{p}x{q}-{u}x{v}-{dh}x{dw}-0-NCHW-FP32-F"
    "=ConvAsm3x3U:0.1,0,miopenConvolutionFwdAlgoDirect",
    "udb": f"2x{c}x{h}x{w}x1x{y}x{x}x1x{k}x{n}x{p}x{q}x0x{u}x{v}x0x{dh}x{dw}x0x0x1xNCHWxFP32xF"
    "=ConvAsm3x3U:1,2,3",
}.items():
    with (folder / f"gfx906_60.HIP.3_2_0_abc.{ending}.txt").open("a") as stream:
        print(line, file=stream)
