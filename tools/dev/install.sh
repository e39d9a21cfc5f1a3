# shellcheck shell=bash
# Installs Debian and Python packages for the other commands.

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

need_packages() {
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ! command -v apt-get >/dev/null; then
        echo "dev: there is no apt here, so these are left to you: ${missing[*]}" >&2
        return
    fi
    echo "dev: installing ${missing[*]}" >&2
    as_root apt-get -qq update
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends "${missing[@]}" >&2
}

# Debian 12 has no libllhttp-dev, and ships llhttp's C sources in node-llhttp. Debian 13's node-llhttp has none.
need_llhttp() {
    ! pkg-config --exists libllhttp && [[ ! -f /usr/share/llhttp/llhttp.c ]] || return 0
    ! command -v apt-get >/dev/null || as_root apt-get -qq update
    if [[ $(apt-cache madison libllhttp-dev 2>/dev/null) ]]; then
        need_packages libllhttp-dev
    else
        need_packages node-llhttp
    fi
}

# need_build_packages [FURTHER PACKAGE]...
need_build_packages() {
    need_packages gcc g++ meson ninja-build pkgconf libuv1-dev libcjson-dev zlib1g-dev libinih-dev libopenblas-dev \
        libprotobuf-c-dev protobuf-c-compiler libxxhash-dev uthash-dev libnghttp2-dev libssl-dev \
        libpcre2-dev libsystemd-dev libcurl4-openssl-dev libutf8proc-dev libjpeg-dev libspng-dev libwebp-dev scdoc "$@"
    need_llhttp
}

# unpack_packages FOLDER PACKAGE...
unpack_packages() {
    mkdir -p "$1"
    (cd "$1" && apt-get -qq download "${@:2}" && find . -maxdepth 1 -name '*.deb' -exec dpkg-deb -x {} . ';' -delete)
}

# need_python ENVIRONMENT REQUIREMENTS: brings the environment up to date and puts it first on the PATH.
need_python() {
    local folder=$BATCHD_CACHE/python/$1 requirements=requirements/$2.txt
    if ! cmp -s "$requirements" "$folder/$2.txt"; then
        need_packages python3-venv ca-certificates
        echo "dev: installing $requirements into $folder" >&2
        [[ -x $folder/bin/pip ]] || python3 -m venv "$folder"
        "$folder/bin/pip" install --quiet --requirement "$requirements" >&2
        cp "$requirements" "$folder/$2.txt"
    fi
    PATH=$folder/bin:$PATH
}

# need_debian_tree FOLDER SUITE PACKAGE,...: a minimal Debian. The namespace takes debootstrap's mounts with it.
need_debian_tree() {
    [[ ! -d $1 ]] || return 0
    need_packages debootstrap debian-archive-keyring
    mkdir -p "$BATCHD_CACHE"
    as_root rm -rf "$1.new"
    as_root unshare --mount debootstrap --variant=minbase --include="$3" "$2" "$1.new" >&2
    mv "$1.new" "$1"
}
