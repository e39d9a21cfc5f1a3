# shellcheck shell=bash
# ./dev deb, and the tests of what it builds.

# debhelper writes all over the tree that it builds, so it gets a copy.
dev_deb() {
    [[ $# == 0 || $* == --no-cuda ]] || { usage >&2 && exit 2; }
    need_build_packages build-essential debhelper
    local options=(--build=binary --no-sign)
    if [[ $# == 0 ]] && command -v nvcc >/dev/null; then
        options+=(--build-profiles=pkg.batchd.cuda)
    fi
    rm -rf build-deb batchd{,-cuda}_*.deb
    mkdir -p build-deb/batchd
    tar -c --exclude='./.*' --exclude='./build*' . | tar -x -C build-deb/batchd
    (cd build-deb/batchd && dpkg-buildpackage "${options[@]}" >&2)
    find build-deb -maxdepth 1 -name '*.deb' ! -name '*-dbgsym_*' -exec cp -t . {} + -printf './%f\n'
}

dev_test_package() {
    need_packages lintian
    need_python test test
    dev_build
    dev_deb "$@"
    pytest -q tests/package/test_deb.py
}

dev_test_systemd() {
    local tree=$BATCHD_CACHE/debian
    need_packages systemd-container
    need_python test test
    need_debian_tree "$tree" bookworm systemd,systemd-sysv,dbus,curl,man-db
    dev_deb "$@"
    as_root env DEBIAN_TREE="$tree" "$(command -v pytest)" -v -x -p no:cacheprovider tests/package/test_systemd.py
}
