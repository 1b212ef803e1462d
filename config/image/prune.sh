#!/bin/sh
# Takes out of the virtual environment $1 the larger parts that no process or command of Muster's opens.
# A path that a new version no longer has fails the build, and check.py fails it if one is needed after all.
set -eu
cd "$1"/lib/python3*/site-packages

# Muster's requests are plain JSON. kubernetes/client stays: `--validate` reads the schemas from its source.
rm -r kubernetes/aio/client/api
rm kubernetes/aio/client/models/[!_]*.py

for extension in encoders lists math proto; do
    rm cel_expr_python/ext/ext_"$extension".*.so
done

# Muster uses CP-SAT and GLOP. The other solvers in ortools/.libs stay, since libortools is linked to them.
for part in algorithms constraint_solver graph math_opt pdlp scheduling set_cover; do
    rm -r ortools/"$part"
done
rm ortools/linear_solver/python/model_builder_helper.*.so

# pandas itself stays, since ortools.sat.python.cp_model imports it.
find numpy pandas -type d -name tests -prune -exec rm -r {} +
rm -r numpy/distutils numpy/f2py numpy/_core/include numpy/_core/_simd.*.so
find . -name '*.pyi' -delete

# rich needs the first three only to show code and Markdown.
"$1"/bin/python -B -m pip uninstall --quiet --yes pygments markdown-it-py mdurl absl-py setuptools pip
