#!/bin/sh
# Installs the headers of libjpeg-turbo with the system's package manager, unless they are there
# already. A failure is not fatal: Pillow then decodes progressive JPEGs. libpng comes along for
# `make sanitize` and `make fuzz`, which compare the PNG decoder with it.

has_libjpeg() {
    printf '#include <stdio.h>\n#include <jpeglib.h>\n#ifndef LIBJPEG_TURBO_VERSION\n#error\n#endif\n' |
        ${CC:-cc} -E - >/dev/null 2>&1 || [ -f /opt/homebrew/opt/jpeg-turbo/include/jpeglib.h ]
}

has_libpng() {
    printf '#include <png.h>\n#include <zlib.h>\n' |
        ${CC:-cc} -E - >/dev/null 2>&1 || [ -f /opt/homebrew/include/png.h ]
}

has_headers() {
    { [ -n "${FASTLOAD_LIBJPEG:-}" ] || has_libjpeg; } && has_libpng
}

as_root() {
    echo "Running as root: $*"
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

has() { command -v "$1" >/dev/null; }

if has_headers; then
    exit 0
elif has apt-get; then
    as_root apt-get update -qq
    as_root apt-get install -y -qq g++ libjpeg-dev libpng-dev
elif has dnf; then
    as_root dnf install -y gcc-c++ libjpeg-turbo-devel libpng-devel
elif has pacman; then
    as_root pacman -S --needed --noconfirm gcc libjpeg-turbo libpng
elif has zypper; then
    as_root zypper --non-interactive install gcc-c++ libjpeg8-devel libpng16-compat-devel
elif has brew; then
    brew install jpeg-turbo libpng
fi
has_headers || echo "Could not install the headers. Progressive JPEGs will decode more slowly." >&2
