# Sourced by the other scripts: `environment FOLDER REQUIREMENTS...` makes a virtual environment
# with these pinned packages, and does nothing if it is up to date.
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

environment() {
  local folder="$ROOT/$1" python=${PYTHON:-python3} name stamp wanted
  shift
  if [ ! -x "$folder/bin/pip" ]; then
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: name it in PYTHON.")'
    "$python" -m venv "$folder"
  fi
  for name; do
    stamp="$folder/.installed-$name"
    wanted="$ROOT $(cat "$ROOT/requirements/$name.txt" "$ROOT/pyproject.toml" | cksum)"
    [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && continue
    echo "Installing the $name requirements into $folder ..." >&2
    "$folder/bin/pip" install --quiet --disable-pip-version-check -r "$ROOT/requirements/$name.txt"
    "$folder/bin/pip" install --quiet --disable-pip-version-check --no-deps --editable "$ROOT"
    echo "$wanted" >"$stamp"
  done
}
