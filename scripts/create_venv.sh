#!/bin/sh
# Leaves .venv with the Python of .python-version, and with uv in it. PYTHON names an interpreter to build it from.
set -eu
version=$(cat .python-version)

has_version() {
  [ "$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" = "$version" ]
}

exit_with_error() {
  echo "$1" >&2
  exit 1
}

find_python() {
  for candidate in "python$version" python3 python; do
    if has_version "$candidate"; then
      # The real path, since a version manager's shim depends on the working directory.
      "$candidate" -c 'import sys; print(sys.executable)'
      return
    fi
  done
}

# Any Python can install uv, and uv can then download the required one.
install_temporary_uv() {
  "${python:-python3}" -m venv "$temporary/bootstrap" >/dev/null 2>&1 &&
    "$temporary/bootstrap/bin/python" -m pip install --quiet --retries 0 --timeout 10 --only-binary :all: \
      "$uv_pin" >/dev/null 2>&1
}

if has_version .venv/bin/python && [ -x .venv/bin/uv ] && [ -e .venv/.python ]; then
  exit 0
fi

if [ -n "${PYTHON:-}" ]; then
  has_version "$PYTHON" || exit_with_error "PYTHON=$PYTHON is not Python $version, which bayesmill requires. Unset PYTHON, or name a Python $version."
  python=$("$PYTHON" -c 'import sys; print(sys.executable)')
else
  python=$(find_python)
fi
# An activated .venv is about to be replaced, so uv must find its base interpreter.
case $python in "$PWD"/.venv/*) python=$("$python" -c 'import sys; print(sys._base_executable)') ;; esac

temporary=$(mktemp -d)
trap 'rm -rf "$temporary"' EXIT
uv_pin=$(grep '^uv==' requirements-dev.txt)
uv=$(command -v uv || true)
case $uv in "$PWD"/.venv/*) uv= ;; esac
if [ -z "$uv" ] && install_temporary_uv; then
  uv=$temporary/bootstrap/bin/uv
elif [ -z "$uv" ] && [ -n "$python" ]; then
  exit_with_error "bayesmill installs with uv, which is not on PATH and which pip could not install. Install uv (https://docs.astral.sh/uv/), then run make again."
fi

if [ -z "$python" ]; then
  # The old .venv stays until the interpreter is known to exist.
  UV_HTTP_RETRIES=0 UV_HTTP_TIMEOUT=10 "$uv" venv --quiet --no-project --python "$version" "$temporary/probe" 2>/dev/null ||
    exit_with_error "bayesmill requires Python $version. There is no python$version on PATH, and uv could not download it. Install Python $version, or name it: make PYTHON=/path/to/python$version"
  python=$version
fi

echo "Creating .venv with Python $version."
rm -rf .venv
"$uv" venv --quiet --no-project --python "$python" .venv
"$uv" pip install --quiet --python .venv "$uv_pin"
touch .venv/.python
