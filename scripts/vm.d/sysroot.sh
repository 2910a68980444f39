# shellcheck shell=bash disable=SC2154 # kernels.sh and the caller define the variables
# The sysroot of another architecture: pinbell is cross-built against it, and it is the guest's root.
# Debian unstable has the cross-compiler, whose C++ library needs that suite's C library.

readonly sysroot_suite=unstable
readonly cross_compiler_package=g++-16-aarch64-linux-gnu

# What the guest and the tests need beyond the libraries in packaging/debian/control.
readonly sysroot_base_packages=(
    busybox-static dash bash coreutils util-linux kmod libc-bin base-files
    libc6-dev libstdc++6 ibverbs-providers libgtest-dev)

list_sysroot_packages() {
    printf '%s\n' "${sysroot_base_packages[@]}"
    "$checkout/packaging/list-build-dependencies" deb | grep -e '-dev$'
}

# Unpacks the cross-compiler next to the sysroot, where aarch64.cmake looks for it.
fetch_cross_compiler() {
    use_archive "$(dpkg --print-architecture)" $sysroot_suite
    unpack_with_dependencies "$PWD/compiler" $cross_compiler_package
    release_archive
    patch_elf_loader "$PWD/compiler" compiler/usr/{bin,lib*/gcc-cross}
    # These linker scripts hold absolute paths. Without them and the archives, the sysroot's are used.
    rm compiler/usr/aarch64-linux-gnu/lib/lib[cm].{so,a}
}

fetch_sysroot() (
    local directory=${sysroot%/root} packages contents
    mapfile -t packages < <(list_sysroot_packages)
    contents="$sysroot_suite $cross_compiler_package ${packages[*]}"
    mkdir -p "${directory%/*}"
    acquire_lock "$directory.lock"
    [[ $(cat "$directory/packages" 2>/dev/null) != "$contents" ]] || return 0
    require_programs patchelf
    log_message "fetching Debian's $architecture libraries and cross-compiler into $directory"
    rm -rf "$directory"
    mkdir "$directory"
    cd "$directory" || exit
    use_archive "$architecture" $sysroot_suite
    unpack_with_dependencies "$sysroot" "${packages[@]}"
    release_archive
    fetch_cross_compiler
    echo "$contents" >packages
)

# Sets sysroot, which is empty for the host's own architecture.
prepare_sysroot() {
    sysroot=''
    is_cross_architecture || return 0
    sysroot=$(realpath -m "$cache/sysroots/$architecture/root")
    fetch_sysroot
}
