# Functions that the scripts share.

step() { echo "==> $*" >&2; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

apt_install() {
  step "Installing $1"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$1" > /dev/null
}

# system_package FILE DEBIAN FEDORA CONDA
system_package() {
  for prefix in "${CONDA_PREFIX:-}" /usr/local /usr; do
    [ -f "$prefix/$1" ] && return
  done
  if command -v apt-get > /dev/null; then
    apt_install "$2"
  elif command -v dnf > /dev/null; then
    step "Installing $3"
    as_root dnf install -y -q "$3"
  else
    echo "No apt-get or dnf here. Install it with: conda install -c conda-forge $4" >&2
    exit 1
  fi
}

need_highway() { system_package include/hwy/highway.h libhwy-dev highway-devel libhwy; }
