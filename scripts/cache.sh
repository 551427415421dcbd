# Sourced by the other scripts: one Python environment, in the user's cache, holds PyTorch and what the tests need.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/autodidact
venv=$cache/venv
oldest_rust_version=$(sed -n 's/^rust-version = "\(.*\)"/\1.0/p' "$root/Cargo.toml")
oldest_rust=$cache/rust-$oldest_rust_version
other_systems=(x86_64-pc-windows-msvc aarch64-apple-darwin)
# ALE and libtorch's bindings take minutes to compile, so the tests and the linters keep to one profile.
test_profile=(--locked --release --config profile.release.package.autodidact.overflow-checks=true)
every_feature=("${test_profile[@]}" --features atari,torch,mpi)
target=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")

# Installs a requirements file of the repository, unless the same list is already installed.
install_requirements() {
  local stamp=$venv/installed-${1//\//-}
  cmp -s "$root/$1" "$stamp" && return
  echo "Installing $1 into $venv" >&2
  [ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
  "$venv/bin/python" -m pip install --quiet --no-cache-dir --requirement "$root/$1" >&2
  cp "$root/$1" "$stamp"
}

# With micromamba, installs the oldest Rust that we support, with its source and the other targets. Otherwise adds those to rustup's Rust.
install_other_targets() {
  local target missing=() verb=create
  for target in wasm32-unknown-unknown "${other_systems[@]}"; do
    [ -d "$oldest_rust/lib/rustlib/$target" ] || missing+=("$target")
  done
  [ ${#missing[@]} -eq 0 ] && return
  if command -v micromamba >/dev/null; then
    echo "Installing Rust $oldest_rust_version into $oldest_rust" >&2
    [ ! -d "$oldest_rust" ] || verb=install
    local packages=(rust rust-src "${missing[@]/#/rust-std-}")
    micromamba $verb --quiet --yes --prefix "$oldest_rust" --channel conda-forge "${packages[@]/%/=$oldest_rust_version}" >&2
    return
  fi
  for target in "${missing[@]}"; do
    [ -d "$(rustc --print target-libdir --target "$target")" ] || rustup target add "$target" >&2 ||
      echo "This Rust needs the target $target" >&2
  done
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
