# shellcheck shell=bash
# What the scripts in tools/ share: installing packages and building. It is sourced, not run.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

build_packages=(g++ cmake ninja-build ccache libcli11-dev libdnnl-dev libeigen3-dev libfmt-dev libhwy-dev libpcre2-dev libprotozero-dev
  librandom123-dev libsimdjson-dev libspdlog-dev libutf8proc-dev libxxhash-dev libyaml-cpp-dev libzstd-dev
  nlohmann-json3-dev zlib1g-dev)
# shellcheck disable=SC2034 # for the scripts that source this
test_packages=(libgtest-dev libbenchmark-dev libboost-context-dev iproute2 dpkg-dev file git)
# One version for every script: two versions of OpenMP's headers cannot be installed together.
llvm=22
# shellcheck disable=SC2034
clang_packages=("clang-$llvm" "libclang-rt-$llvm-dev" "libomp-$llvm-dev" "llvm-$llvm")
# A cluster's own MPI is the one to use, if it has one.
command -v mpicxx >/dev/null && command -v mpirun >/dev/null || build_packages+=(libopenmpi-dev openmpi-bin)

say() { printf '==> %s\n' "$*"; }
die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# install_packages PACKAGE...: installs those that are missing, and says so. Off Debian and Ubuntu it lists them.
install_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    say "This is not Debian or Ubuntu. If the next step fails, install your system's equivalents of: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  local by_hand="as root, run: apt-get update && apt-get install ${missing[*]}"
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "packages are missing and there is no sudo; $by_hand"
    as_root=(sudo)
  fi
  say "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq || say "The package lists could not be refreshed; trying the old ones"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" \
    >/dev/null || die "the packages could not be installed (it takes Debian 12, Ubuntu 24.04 or later); $by_hand"
}

# fetch_wheel REQUIREMENT INSIDE FOLDER: makes FOLDER of the folder INSIDE a Python package, which is not installed.
fetch_wheel() (
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  pip=(python3 -m pip)
  if ! "${pip[@]}" --version >/dev/null 2>&1; then
    install_packages python3-venv
    python3 -m venv "$scratch/venv"
    pip=("$scratch/venv/bin/pip")
  fi
  say "Fetching $1 into $3"
  "${pip[@]}" download --quiet --disable-pip-version-check --retries 1 --no-deps --only-binary=:all: --dest "$scratch" "$1" ||
    die "pip could not fetch $1"
  python3 -m zipfile --extract "$scratch"/*.whl "$scratch/unpacked"
  rm -rf "$3" "$3.partial"
  mkdir -p "$(dirname "$3")"
  find "$scratch"/unpacked/*.dist-info \( -name LICENSE.txt -o -name NOTICE.txt \) -exec cp {} "$scratch/unpacked/$2" \;
  mv "$scratch/unpacked/$2" "$3.partial" # between disks that is a copy, and may be interrupted
  mv "$3.partial" "$3"
)

# cached NAME: its value in build/'s CMake cache, or nothing if it is unset, false or not found.
cached() { sed -nE "/=(OFF|NO|FALSE|0|.*-NOTFOUND)$/Id; s/^$1:[A-Z]*=//p" "$root/build/CMakeCache.txt"; }

# Fetches what the configured build lacks of Arrow and, with CUDA, of cuDNN. If that fails, CMake says what is lost.
fetch_missing_libraries() {
  [[ -n $(cached LOCKSTEP_ARROW_FOUND) ]] || "$root/tools/get-arrow" || say "Going on without Parquet and Arrow files"
  [[ -n $(cached LOCKSTEP_CUDA) ]] || return 0
  [[ -n $(cached LOCKSTEP_CUDNN_FRONTEND) ]] || "$root/tools/get-cudnn-frontend" || say "Going on without those headers"
  [[ -n $(cached LOCKSTEP_cudnn_LIBRARY) ]] || "$root/tools/get-cudnn" || say "Going on without cuDNN"
}

# build TARGET [CMAKE_OPTION...]: configures and builds in build/.
build() {
  local target=$1 configure=(cmake -S "$root" -B "$root/build" --log-level=NOTICE "${@:2}")
  if [[ ! -f $root/build/CMakeCache.txt ]] && command -v ninja >/dev/null; then configure+=(-G Ninja); fi
  say "Building in $root/build"
  # The first pass only finds out what is missing. The second repeats any error.
  if "${configure[@]}" >/dev/null 2>&1; then fetch_missing_libraries; fi
  "${configure[@]}"
  cmake --build "$root/build" --target "$target" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
}
