# shellcheck shell=bash
# ./dev fuzz: libFuzzer on the targets in tests/fuzz, under ASan and UBSan.

# report_lines PATH...: the share of lines reached in each C file at or under the paths, from lcov's format.
report_lines() {
    awk -F : -v aims="$(IFS='|' && echo "$*")" '
        $1 == "SF" { file = $2 !~ /\.pb-c\./ && match($2, "(" aims ").*") ? substr($2, RSTART) : "" }
        $1 == "LF" { lines = $2 }
        $1 == "LH" && file ~ /\.c$/ && lines {
            printf "  %5.1f%% of %5d  %s\n", 100 * $2 / lines, lines, file
            all += lines; reached += $2
        }
        END { printf "  %5.1f%% of %5d  in all\n", 100 * reached / all, all }'
}

# fuzz_target NAME SECONDS: its findings, corpus and log stay in build-fuzz/runs.
fuzz_target() {
    local name=$1 runs=$PWD/build-fuzz/runs program=$PWD/build-fuzz/tests/fuzz/fuzz_$1 aims
    # shellcheck disable=SC2207 # the words are patterns
    aims=($(grep -oP 'Aims at: \K.*?(?= \*/|$)' "tests/fuzz/fuzz_$name.c"))
    rm -rf "$runs"/{"seeds/$name",scratch/*,"$name.profraw"}
    mkdir -p "$runs"/{"corpus/$name",findings,scratch}
    PYTHONPATH=.:tests/e2e python tests/fuzz/seeds.py "$runs" "$name" "${aims[@]}"

    local -x ASAN_OPTIONS=allocator_may_return_null=1:max_allocation_size_mb=256:quarantine_size_mb=32:malloc_context_size=12
    local -x UBSAN_OPTIONS=print_stacktrace=1 ASAN_SYMBOLIZER_PATH=/usr/bin/llvm-symbolizer
    local -x LLVM_PROFILE_FILE=$name.profraw OPENBLAS_NUM_THREADS=1
    local TIMEFORMAT='cpu: %0U %0S'
    # Clang 14's runtime cannot place its shadow memory under the wide address randomisation of new kernels.
    if ! (cd "$runs" && time setarch -R "$program" "corpus/$name" "seeds/$name" -max_total_time="$2" \
        -seed="${BATCHD_FUZZ_SEED:-0}" -dict="$name.dictionary" -artifact_prefix="findings/$name-" -max_len=24576 \
        -len_control=0 -timeout=120 -malloc_limit_mb=1000000 -close_fd_mask=2 -print_funcs=0 \
        -print_final_stats=1) &>"$runs/$name.log"; then
        grep -av '^#[0-9]' "$runs/$name.log" | tail -n 100 >&2
        echo "dev: fuzz target $name failed; its input is in $runs/findings" >&2
        return 1
    fi

    awk -v name="$name" '/number_of_executed_units/ { runs = $2 } /^cpu:/ { seconds = $2 + $3 }
        END { printf "\n%s: %d inputs in %d CPU seconds. Lines reached:\n", name, runs, seconds }' "$runs/$name.log"
    llvm-profdata merge -sparse -o "$runs/$name.profdata" "$runs/$name.profraw"
    llvm-cov export -format=lcov -instr-profile="$runs/$name.profdata" "$program" | report_lines "${aims[@]}"
}

dev_fuzz() {
    local seconds=60 name names
    [[ ! ${1:-} =~ ^[1-9][0-9]*$ ]] || { seconds=$1 && shift; }
    names=("$@")
    (($#)) || mapfile -t names < <(basename -s .c tests/fuzz/fuzz_*.c | cut -c 6-)
    for name in "${names[@]}"; do
        [[ -f tests/fuzz/fuzz_$name.c ]] || { echo "dev: there is no tests/fuzz/fuzz_$name.c" >&2 && exit 2; }
    done
    need_packages clang libclang-rt-dev llvm libcmocka-dev
    need_python test test
    configure build-fuzz --native-file tests/fuzz/clang.ini
    ninja -C build-fuzz "${names[@]/#/tests/fuzz/fuzz_}" >&2
    for name in "${names[@]}"; do
        fuzz_target "$name" "$seconds"
    done
}
