# shellcheck shell=bash
# ./dev test-debian13: the build and the tests in a Debian 13 tree, which keeps its packages and its build folder.

# in_debian13 COMMAND...: runs as root in the tree's copy of the sources. Its mounts and processes end with it.
in_debian13() {
    as_root bwrap --bind "$BATCHD_CACHE/debian13" / --dev /dev --proc /proc --ro-bind /sys /sys \
        --ro-bind /etc/resolv.conf /etc/resolv.conf --ro-bind /etc/hosts /etc/hosts \
        --ro-bind /usr/local/share/ca-certificates /usr/local/share/ca-certificates \
        --unshare-pid --die-with-parent --chdir /batchd --unsetenv BATCHD_CACHE --unsetenv TMPDIR \
        --setenv HOME /root --setenv PATH /usr/sbin:/usr/bin --setenv LC_ALL C.UTF-8 "$@"
}

need_debian13() {
    local tree=$BATCHD_CACHE/debian13
    need_packages bubblewrap ca-certificates rsync
    need_debian_tree "$tree" trixie ca-certificates,ccache
    # Only a file whose contents changed gets a new time, so ninja builds no more than it must.
    as_root rsync --recursive --links --perms --checksum --delete --exclude=/.git --exclude-from=.gitignore . "$tree/batchd"
    in_debian13 update-ca-certificates >&2 # this machine's own authorities, for a proxy
}

dev_answers() {
    need_python test test
    dev_build
    PYTHONPATH=.:tests/e2e python tests/cross/answers.py
}

dev_test_debian13() {
    local ours theirs
    need_debian13
    ours=$(./dev answers)
    theirs=$(in_debian13 ./dev answers)
    diff --unified=0 --label here --label 'Debian 13' <(echo "$ours") <(echo "$theirs")
    echo "dev: $(wc -l <<<"$ours") models give the same bits on Debian 13"
    in_debian13 ./dev test quick slow
}
