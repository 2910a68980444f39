# shellcheck shell=bash disable=SC2154 # kernels.sh defines the variables
# Builds the kernel named "debug" from Debian's source, in the directory that kernels.sh describes.

debug_config=$(dirname "$(realpath "${BASH_SOURCE[0]}")")/debug.config

has_debug_kernel() {
    is_debian && [[ $processor == x86_64 ]]
}

unpack_kernel_source() {
    local package
    package=$(apt-cache pkgnames linux-source- | grep -E '^linux-source-[0-9.]+$' | sort -V | tail -n 1)
    [[ $package ]] || die "apt has no linux-source package; run \`apt-get update\`"
    apt_download "$package"
    rm -rf source && mkdir source
    dpkg --fsys-tarfile "$package"_*.deb | tar -xO "./usr/src/$package.tar.xz" |
        tar -xJ --strip-components 1 -C source
    rm "$package"_*.deb
    mv source headers
}

# Kconfig silently drops a setting whose dependencies are not met.
configure_debug_kernel() {
    local dropped
    make -s -C headers allnoconfig KCONFIG_ALLCONFIG="$debug_config" >&2
    dropped=$(grep ^CONFIG_ "$debug_config" | grep -vxFf headers/.config || true)
    [[ ! $dropped ]] || die "Kconfig dropped these settings of $debug_config:"$'\n'"$dropped"
}

build_debug_kernel() (
    unset MAKEFLAGS
    acquire_lock "$kernel_directory.lock"
    ! cmp -s "$debug_config" "$kernel_directory/built.config" || return 0
    for program in flex bison bc; do
        command -v $program >/dev/null || die "$program is missing; run scripts/install-deps soak"
    done
    log_message "building a debug kernel in $kernel_directory; this takes about ten minutes on two cores"
    mkdir -p "$kernel_directory/boot-modules"
    cd "$kernel_directory" || exit
    [[ -d headers ]] || unpack_kernel_source
    configure_debug_kernel
    make -s -j"$(nproc)" -C headers vmlinux modules >&2 || die "the debug kernel does not build"
    strip -o image headers/vmlinux
    cp headers/include/config/kernel.release release
    make -s -C headers modules_install INSTALL_MOD_PATH="$PWD/root" >&2
    cp "$debug_config" built.config
)
