# Sourced by the other scripts: one Python environment, in the user's cache, holds PyTorch and what the tests need.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${XDG_CACHE_HOME:-$HOME/.cache}/autodidact/venv

# Installs a requirements file of the repository, unless the same list is already installed.
install_requirements() {
  local stamp=$venv/installed-${1//\//-}
  cmp -s "$root/$1" "$stamp" && return
  echo "Installing $1 into $venv" >&2
  [ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
  "$venv/bin/python" -m pip install --quiet --no-cache-dir --requirement "$root/$1" >&2
  cp "$root/$1" "$stamp"
}

# Installs whichever of these Debian packages are missing. On another system it says what they are.
install_packages() {
  local package missing=() as_root=()
  if ! command -v apt-get >/dev/null; then
    echo "This system needs its equivalents of Debian's: $*" >&2
    return
  fi
  for package; do
    [ "$(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  [ ${#missing[@]} -eq 0 ] && return
  [ "$(id -u)" -eq 0 ] || as_root=(sudo)
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}
