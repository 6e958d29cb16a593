#!/bin/sh
# opvet: one command per line
# Tunes 1 convolution problems on gfx906_60. Run it with sh, or over all cards with `opvet run`.
# Then install what it found: opvet tuning merge tuned -o ~/.config/miopen

# name: gfx906_60/8-7-7-1x1-8-7-7-16-0x0-1x1-1x1-0-NCHW-FP32-F
MIOPEN_FIND_ENFORCE=3 MIOPEN_USER_DB_PATH="${TUNING_DIR:-tuned}/$(uname -n)-${OPVET_CARDS:-${HIP_VISIBLE_DEVICES:-0}}" MIOpenDriver conv -n 16 -c 8 -k 8 -g 1 -F 1 -H 7 -W 7 -y 1 -x 1 -p 0 -q 0 -u 1 -v 1 -l 1 -j 1 -V 0 -i 1
