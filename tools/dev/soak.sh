# shellcheck shell=bash
# ./dev soak: the engine's workloads and then the server's, long enough to show a leak.

dev_soak() {
    need_packages openssl
    need_python test test
    build_with_tests build
    build/tests/core/soak 100000
    BATCHD_SOAK_REQUESTS=1000000 pytest -q -s tests/e2e/resources/test_{,yielding_,eviction_}soak.py \
        tests/e2e/resources/test_response_cache.py::test_a_soak_changes_no_bit_and_leaves_memory_flat
}
