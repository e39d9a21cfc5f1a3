# shellcheck shell=bash
# ./dev gpu and ./dev gpu-bundle.

# Puts nvcc on the PATH: the machine's own, or else that of NVIDIA's Python packages.
need_cuda() {
    local toolkit=/usr/local/cuda
    ! command -v nvcc >/dev/null || return 0
    if [[ ! -x $toolkit/bin/nvcc ]]; then
        (need_python cuda cuda)
        toolkit=$(echo "$BATCHD_CACHE"/python/cuda/lib/python3*/site-packages/nvidia/cu13)
        ln -sfn lib "$toolkit/lib64" # where nvcc looks
    fi
    PATH=$toolkit/bin:$PATH
}

# A folder that was configured without nvcc has no such target yet.
dev_gpu() {
    need_cuda
    configure build
    [[ $(ninja -C build -t targets all) == *libbatchd-cuda.so:* ]] || meson setup --reconfigure build >&2
    ninja -C build batchd src/gpu/libbatchd-cuda.so >&2
}

dev_gpu_bundle() {
    [[ $# == 0 || $* == --rehearse ]] || { usage >&2 && exit 2; }
    need_packages libgomp1 patchelf xz-utils
    need_python export export
    dev_gpu
    build_with_tests build
    python -m tools.gpu_bundle.pack
    [[ $# != 0 ]] || return 0
    rm -rf build/batchd-gpu-bundle
    tar -xf batchd-gpu-bundle.tar.xz -C build
    build/batchd-gpu-bundle/check --emulation
}
