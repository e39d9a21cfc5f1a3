# shellcheck shell=bash
# ./dev test, and the outside programs that the tests drive.

# The package is only unpacked: on Debian 12 it is the server's, which installing would start.
need_promtool() {
    local folder=$BATCHD_CACHE/prometheus
    PATH=$PATH:$folder/usr/bin
    ! command -v promtool >/dev/null || return 0
    as_root apt-get -qq update
    if [[ $(apt-cache madison promtool 2>/dev/null) ]]; then
        unpack_packages "$folder" promtool
    else
        unpack_packages "$folder" prometheus
    fi
}

# unpack_debian13_libraries FOLDER: its C and C++ libraries, from the mirror that this system came from.
unpack_debian13_libraries() {
    local lists=$1/lists mirror
    mkdir -p "$lists/partial"
    as_root apt-get -qq update
    mirror=$(apt-cache madison base-files | awk 'NR == 1 { print $5 }')
    echo "deb [arch=amd64] $mirror trixie main" >"$1/sources.list"
    local apt=(apt-get -qq -o "Dir::Etc::SourceList=$1/sources.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::Lists=$lists" -o "Dir::Cache=$lists")
    "${apt[@]}" update
    (cd "$lists" && "${apt[@]}" download {libc6,libstdc++6}/trixie)
    find "$lists" -name '*.deb' -exec dpkg-deb -x {} "$1" ';'
    rm -r "$lists"
}

# NVIDIA builds it for glibc 2.38. Debian 12 has an older one, so there it runs on Debian 13's libraries.
need_perf_analyzer() {
    local folder=$BATCHD_CACHE/perf_analyzer
    local libraries=$folder/usr/lib/x86_64-linux-gnu command=("$folder/wheel/perf_analyzer/bin/perf_analyzer")
    PATH=$PATH:$folder
    [[ $(uname -m) == x86_64 ]] && ! command -v perf_analyzer >/dev/null || return 0
    pip install --quiet --upgrade --no-deps --platform manylinux_2_38_x86_64 --target "$folder/wheel" \
        perf-analyzer==2.60.0 >&2
    if ! printf '%s\n' 'glibc 2.38' "$(getconf GNU_LIBC_VERSION)" | sort --version-sort --check=quiet; then
        unpack_debian13_libraries "$folder"
        command=("$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "${command[@]}")
    fi
    printf '#!/bin/bash\nexec %s "$@"\n' "${command[*]@Q}" >"$folder/perf_analyzer"
    chmod +x "$folder/perf_analyzer"
}

# black_box_tests MARKS [COMMAND PREFIX]...: a file's tests share servers, so they stay with one worker. Tests often
# wait, so there is one more worker than there are cores.
black_box_tests() {
    "${@:2}" pytest -q -m "($1) and not alone" -n "$(($(nproc) + 1))" --maxprocesses 8 --dist loadfile
    "${@:2}" pytest -q -m "($1) and alone" || (($? == 5)) # 5: there is no such test
}

test_quick() {
    build_with_tests build
    meson test -C build --print-errorlogs --timeout-multiplier 3
    black_box_tests 'not slow'
}

test_slow() {
    (need_python frameworks frameworks)
    build_with_tests build
    black_box_tests slow
}

# build_with_sanitizer FOLDER SANITIZERS: a report needs only line numbers, and full debug information takes
# almost half as long again to compile.
build_with_sanitizer() {
    build_with_tests "$1" "-Db_sanitize=$2" -Doptimization=1 -Ddebug=false -D{c,cpp}_args=-g1 -Dcuda=disabled
}

test_asan() {
    build_with_sanitizer build-asan address,undefined
    local -x ASAN_OPTIONS=exitcode=99:allocator_may_return_null=1
    local -x UBSAN_OPTIONS=exitcode=99:halt_on_error=1:print_stacktrace=1
    meson test -C build-asan --print-errorlogs --timeout-multiplier 10
    BATCHD=build-asan/batchd black_box_tests 'not heavy'
}

test_tsan() {
    build_with_sanitizer build-tsan thread
    local -x TSAN_OPTIONS=exitcode=99:halt_on_error=1:allocator_may_return_null=1:suppressions=$PWD/tests/tsan.supp
    # GCC 12's runtime cannot place its shadow memory under the wide address randomisation of new kernels.
    setarch -R meson test -C build-tsan --print-errorlogs --timeout-multiplier 10 --suite threaded
    BATCHD=build-tsan/batchd BATCHD_LOOPS=3 black_box_tests 'threaded and not heavy' setarch -R
}

test_neon() {
    [[ $(uname -m) != aarch64 ]] || return 0
    [[ $(dpkg --print-foreign-architectures) == *arm64* ]] || as_root dpkg --add-architecture arm64
    need_packages gcc-aarch64-linux-gnu g++-aarch64-linux-gnu qemu-user \
        {libcmocka-dev,libopenblas-dev,libstdc++6,libutf8proc-dev,libxxhash-dev,pkgconf}:arm64
    build_with_tests build-arm64 --cross-file tests/cross/aarch64.ini -Ddebug=false
    meson test -C build-arm64 --print-errorlogs --timeout-multiplier 10
}

dev_test() {
    local suite suites=("${@:-quick}")
    [[ $* != --all ]] || suites=(quick slow asan tsan neon)
    for suite in "${suites[@]}"; do
        declare -F "test_$suite" >/dev/null || { usage >&2 && exit 2; }
    done
    need_packages bash-completion curl fish fortunes-min haproxy man-db openssl systemd vim-runtime zsh
    need_python test test
    need_promtool
    need_perf_analyzer
    for suite in "${suites[@]}"; do
        "test_$suite"
    done
}

dev_write_refusals() {
    need_python test test
    build_with_tests build
    BATCHD_WRITE_REFUSALS=1 pytest -q tests/e2e/{operators/test_conformance,gpu/test_gpu_operators}.py
}

# The kernel and busybox are only unpacked.
dev_test_avx512() {
    need_packages bochs bochs-term bochsbios cpio genisoimage isolinux syslinux-common vgabios
    local folder=$BATCHD_CACHE/bochs kernel
    if [[ ! -d $folder/boot ]]; then
        as_root apt-get -qq update
        kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends/ { print $2 }')
        unpack_packages "$folder" busybox-static "$kernel"
    fi
    build_with_tests build
    tests/cross/avx512.sh "$folder" \
        build/tests/core/{nn/test_{simd,product,blockwise,quantized,transformer,images},ml/test_{forest,svm},test_{elementwise,reduce}}
}
