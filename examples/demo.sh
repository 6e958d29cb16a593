#!/bin/sh
# Three things that opvet finds. Run it from the repository's root, as `make demo` does.
set -e
export PYTHONWARNINGS=ignore

# Each command must find its fault, and so exit with 1.
finds() {
    printf '\n%s:  opvet %s\n' "$1" "$2"
    printed=$(opvet $2) && status=0 || status=$?
    printf '%s\n' "$printed" | grep -v -e '^$' -e '^step '
    [ $status = 1 ]
}

finds "A kernel with a bug" "check -q examples/swiglu.py --dtype float32"
finds "A model with one wrong call" "shadow -q examples/shadow_model.py"
finds "Two of PyTorch's own defects (docs/defects.md)" \
    "check -q sgd embedding --backend torch --dtype bfloat16"
