# Sourced by the other scripts. Builds the locked environment in .venv unless it is up to date,
# and sets $root and $python.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
python=$root/.venv/bin/python

refuse() {
  echo "error: $*" >&2
  exit 2
}

check_platform() {
  local platform glibc
  platform=$(uname -sm)
  [ "$platform" = "Linux x86_64" ] ||
    refuse "TensorFlow Federated is built only for Linux x86_64, and this is $platform." \
      "Use WSL 2, a container or a virtual machine."
  glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null) || glibc="glibc 0"
  printf '2.31\n%s\n' "${glibc#glibc }" | sort -VC ||
    refuse "TensorFlow Federated needs glibc 2.31 or later (Debian 11, Ubuntu 20.04)."
}

find_python() {
  local candidate
  for candidate in python3.11 python3 python; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info[:2] != (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  refuse "TensorFlow Federated needs Python 3.11, and there is none on the PATH." \
    "Install it, or install uv, which fetches it."
}

build_environment() {
  local base install
  if command -v uv >/dev/null; then
    uv venv --quiet --allow-existing --python 3.11 "$root/.venv"
    install=(env "UV_COMPILE_BYTECODE=${UV_COMPILE_BYTECODE:-1}" uv pip install --quiet --python "$python")
  else
    base=$(find_python) || exit
    "$base" -m venv "$root/.venv" ||
      refuse "$base cannot make an environment. On Debian and Ubuntu, install python3.11-venv."
    install=("$python" -m pip install --quiet --disable-pip-version-check)
  fi
  echo "Installing the locked environment into $root/.venv. This takes a few minutes, once."
  "${install[@]}" --no-deps -r "$root/requirements.lock"
  "${install[@]}" --no-deps --no-build-isolation -e "$root"
}

check_platform
wanted=$({ echo "$root"; cat "$root/requirements.lock" "$root"/setup.{cfg,py}; } | sha256sum)
# The stamp is written last, so an interrupted build is taken up again.
if [ ! -x "$python" ] || [ "$(cat "$root/.venv/stamp" 2>/dev/null)" != "$wanted" ]; then
  build_environment >&2
  echo "$wanted" >"$root/.venv/stamp"
fi
