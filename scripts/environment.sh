# Sourced from the project's root. `install_project EXTRAS` leaves the project installed in .venv, and .venv on PATH.

install_project() {
    if [ ! -x .venv/bin/python ]; then
        if ! "${PYTHON:=python3}" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
            echo "dkmeans needs Python 3.11 or later; set PYTHON to one." >&2
            exit 1
        fi
        "$PYTHON" -m venv .venv
    fi
    PATH="$PWD/.venv/bin:$PATH"
    stamp=".venv/installed-$1"
    wanted="$PWD $(cksum pyproject.toml)"
    if [ ! -f "$stamp" ] || [ "$(cat "$stamp")" != "$wanted" ]; then
        echo "Installing dkmeans into .venv; the first time takes a minute or two." >&2
        python -m pip --version >/dev/null 2>&1 || python -m ensurepip >/dev/null
        python -m pip install --quiet --disable-pip-version-check --editable ".${1:+[$1]}"
        echo "$wanted" >"$stamp"
    fi
}
