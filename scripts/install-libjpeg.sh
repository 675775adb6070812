#!/bin/sh
# Installs libjpeg-turbo's headers with the system's package manager, unless they are there already.
# A failure is not fatal: fastload then builds without them, and Pillow decodes.

has_headers() {
    printf '#include <stdio.h>\n#include <jpeglib.h>\n#ifndef LIBJPEG_TURBO_VERSION\n#error\n#endif\n' |
        "${CC:-cc}" -E - >/dev/null 2>&1 || [ -f /opt/homebrew/opt/jpeg-turbo/include/jpeglib.h ]
}

as_root() {
    echo "Running as root: $*"
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

has() { command -v "$1" >/dev/null; }

if [ -n "${FASTLOAD_LIBJPEG:-}" ] || has_headers; then
    exit 0
elif has apt-get; then
    as_root apt-get update -qq
    as_root apt-get install -y -qq g++ libjpeg-dev
elif has dnf; then
    as_root dnf install -y gcc-c++ libjpeg-turbo-devel
elif has pacman; then
    as_root pacman -S --needed --noconfirm gcc libjpeg-turbo
elif has zypper; then
    as_root zypper --non-interactive install gcc-c++ libjpeg8-devel
elif has brew; then
    brew install jpeg-turbo
fi
has_headers || echo "Could not install libjpeg-turbo's headers. JPEGs will decode more slowly." >&2
