#!/usr/bin/env bash
# Installs SeaweedFS from conda-forge into an environment. The tests of object stores start it.
set -euo pipefail
prefix="${1:-.venv}/seaweedfs"

if command -v weed >/dev/null || [ -x "$prefix/bin/weed" ]; then
    exit 0
fi
if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "SeaweedFS comes from conda-forge. Install micromamba, or put weed on the PATH." >&2
    exit 1
fi
"$conda" create --quiet --yes --prefix "$(realpath -m "$prefix")" --override-channels --channel conda-forge seaweedfs
