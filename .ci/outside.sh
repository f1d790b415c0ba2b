# shellcheck shell=bash
# Sourced by the scripts that test an installed cylogit. Enters a temporary folder with a new, active environment and
# a copy of the tests and of what they read, but no source that could be imported by mistake.
project=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -R "$project"/{pyproject.toml,README.md,LICENSE,bench,docs,tests} "$scratch"
cd "$scratch" || exit
"${PYTHON:-python3}" -m venv .venv
PATH="$scratch/.venv/bin:$PATH"
unset PYTHONPATH

# Make dist/*.tar.gz, and dist/*.whl from that.
build_wheel() {
    pip install -q build
    python -m build --outdir dist "$project" > build.log 2>&1 || { cat build.log; return 1; }
}
