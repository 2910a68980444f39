# shellcheck shell=bash
# Fetches the distribution's kernels into a cache, without installing them. Each becomes a directory:
#   release        its `uname -r`
#   image          what QEMU boots
#   headers        the tree that modules build against
#   root/          its packages, unpacked
#   toolchain/     for a kernel of another suite, that suite's compiler
#   boot-modules/  what the initramfs needs to mount the host's files, in load order

cache=${XDG_CACHE_HOME:-$HOME/.cache}/pinbell
PATH=$PATH:/usr/sbin:/sbin

# shellcheck source-path=SCRIPTDIR source=archive.sh
source "$(dirname "${BASH_SOURCE[0]}")/archive.sh"
# shellcheck source-path=SCRIPTDIR source=debug.sh
source "$(dirname "${BASH_SOURCE[0]}")/debug.sh"

# The guest's architecture, by the names of `uname -m` and of Debian.
processor=$(uname -m) architecture=''

# The oldest and the newest kernel that are supported, and the suites of Debian that hold them.
declare -A other_kernels=([5.10]=bullseye [7.x]='trixie-backports trixie')

log_message() { echo "${0##*/}: $*" >&2; }
die() { log_message "$@" && exit 125; }

require_programs() {
    local program
    for program; do
        command -v "$program" >/dev/null || die "$program is missing; run scripts/install-deps"
    done
}

# The lock is held until the calling subshell exits.
acquire_lock() {
    exec 9>"$1"
    flock 9
}

is_cross_architecture() {
    [[ $processor != "$(uname -m)" ]]
}

# Prints "NAME FLAVOUR" for each linux-image-FLAVOUR meta-package that exists.
apt_list_kernel_packages() {
    local host_architecture flavour
    host_architecture=$(dpkg --print-architecture)
    for flavour in "$host_architecture" "6.12-$host_architecture" generic; do
        # Debian's linux-image-generic is only a virtual name, with no dependencies.
        apt_list_dependencies "linux-image-$flavour" |
            sed -nE "s/^linux-image-([0-9]+\.[0-9]+)[.+-].*/\1 $flavour/p"
    done | awk '!seen[$1]++'
}

# A kernel's headers need the compiler that built it, and Kbuild's programs that suite's libraries.
fetch_toolchain() {
    local dependencies
    command -v patchelf >/dev/null || die "patchelf is missing; run scripts/install-deps kernels"
    mapfile -t dependencies < <(apt_list_dependencies "$@" | grep -E '^(lib|zlib|gcc-|linux-compiler-)')
    unpack_with_dependencies "$PWD/toolchain" "${dependencies[@]}"
    patch_elf_loader "$PWD/toolchain" root/usr/lib/linux-kbuild-* toolchain/usr/{bin,lib*/gcc}
}

# apt_unpack_kernel FLAVOUR [SUITE]...
apt_unpack_kernel() {
    local image headers kbuild package
    (($# == 1)) || use_archive "$1" "${@:2}"
    mapfile -t image < <(apt_list_dependencies "linux-image-$1" |
        grep -E '^linux-(image|modules-extra)-[0-9]' | sort)
    ((${#image[@]})) || die "apt finds no kernel among the dependencies of linux-image-$1"
    headers=linux-headers-${image[0]#linux-image-}
    # shellcheck disable=SC2046 # package names hold no spaces
    apt_download "${image[@]}" "$headers" $(apt_list_dependencies "${image[0]}" "$headers" |
        grep -E '^linux-(binary|base|modules|headers)-[0-9]' | sort -u)
    kbuild=$(apt_list_dependencies "$headers" | grep -E '^linux-kbuild-[0-9]' || true)
    # Kbuild's programs run on the host.
    ! is_cross_architecture || release_archive
    [[ ! $kbuild ]] || apt_download "$kbuild"
    for package in *.deb; do dpkg -x "$package" root; done
    rm ./*.deb
    [[ ! -d apt ]] || fetch_toolchain "$headers" "$kbuild"
    release_archive
}

dnf_list_kernel_packages() {
    if [[ ! -e /etc/fedora-release ]]; then
        log_message "the kernel and QEMU of RHEL and its rebuilds lack 9p, which the VM needs"
        return
    fi
    dnf -q repoquery --latest-limit 1 --queryformat '%{version}\n' kernel-core |
        sed -nE 's/^([0-9]+\.[0-9]+)\..*/\1 &/p'
}

dnf_unpack_kernel() {
    local package
    dnf -q download --arch "$(uname -m)" kernel-{core,modules-core,modules,devel}-"$1" >&2 ||
        die "cannot download Linux $1"
    for package in *.rpm; do rpm2cpio "$package" | cpio --quiet -idu -D root; done
    rm ./*.rpm
}

get_package_manager() {
    if command -v apt-get >/dev/null; then
        echo apt
    elif command -v dnf >/dev/null; then
        echo dnf
    else
        die "kernels can be fetched only with apt or dnf"
    fi
}

# The query takes seconds, so its result is cached until the distribution changes.
list_kernel_packages() (
    local package_manager
    mkdir -p "$cache"
    acquire_lock "$cache/kernel-packages.lock"
    if [[ ! -s $cache/kernel-packages || /etc/os-release -nt $cache/kernel-packages ]]; then
        package_manager=$(get_package_manager) || exit
        "${package_manager}_list_kernel_packages" >"$cache/kernel-packages" || true
    fi
    cat "$cache/kernel-packages"
)

list_kernels() {
    list_kernel_packages | cut -d ' ' -f 1
}

list_other_kernels() {
    ! is_debian || printf '%s\n' "${!other_kernels[@]}" | sort -V
}

# Prints "NAME SOURCE..." for each kernel that the guest's architecture has, the default first.
list_guest_kernel_packages() {
    local name
    if is_cross_architecture; then
        echo "$(list_kernels | sed -n 1p) $architecture $(get_host_suite)"
        return
    fi
    list_kernel_packages
    for name in $(list_other_kernels); do
        echo "$name $(dpkg --print-architecture) ${other_kernels[$name]}"
    done
    ! has_debug_kernel || echo debug
}

# Debian's header packages include each other by absolute path.
link_headers() {
    local headers
    for headers in root/usr/src/{linux-headers-,kernels/}"$release"; do
        [[ ! -d $headers ]] || ln -s "$headers" headers
    done
    if grep -q '^include /usr/src/' headers/Makefile; then
        sed -i -E "s|([ =])/usr/src/|\1$PWD/root/usr/src/|" headers/Makefile
    fi
}

# An x86 kernel boots seconds sooner under emulation if the host decompresses it.
extract_image() {
    local compressed_image setup_sectors payload_offset payload_bytes tool
    compressed_image=$(find root -name 'vmlinuz*' -type f -print -quit)
    if grep -qx CONFIG_PVH=y headers/.config; then
        setup_sectors=$(od -An -tu1 -j $((0x1f1)) -N 1 "$compressed_image")
        read -r payload_offset payload_bytes < <(od -An -tu4 -j $((0x248)) -N 8 "$compressed_image")
        for tool in xz zstd; do
            # The payload's last four bytes are its unpacked size.
            dd if="$compressed_image" iflag=skip_bytes,count_bytes bs=1M status=none \
                skip=$(((setup_sectors + 1) * 512 + payload_offset)) count=$((payload_bytes - 4)) |
                "$tool" -dc >image 2>/dev/null && return
        done
    fi
    cp "$compressed_image" image
}

collect_boot_modules() {
    local path target order=10
    mkdir boot-modules
    modprobe -C /dev/null -d "$PWD/root" -S "$release" --show-depends -a \
        virtio_pci 9pnet_virtio 9p overlay >depends || die "Linux $release lacks 9p or overlayfs"
    while read -r path; do
        target=boot-modules/$((order++)).ko
        case $path in
            *.xz) xz -dc "$path" >"$target" ;;
            *.zst) zstd -qdc "$path" >"$target" ;;
            *) cp "$path" "$target" ;;
        esac
    done < <(awk '$1 == "insmod" && !seen[$2]++ { print $2 }' depends)
    rm depends
}

fetch_kernel() (
    acquire_lock "$kernel_directory.lock"
    [[ ! -e $kernel_directory/release ]] || return 0
    require_programs depmod modprobe xz
    log_message "fetching Linux $1 into $kernel_directory"
    rm -rf "$kernel_directory"
    mkdir -p "$kernel_directory/root"
    cd "$kernel_directory" || exit
    "$(get_package_manager)_unpack_kernel" "${@:2}"
    [[ -d root/lib/modules ]] || { mkdir -p root/lib && ln -s ../usr/lib/modules root/lib/modules; }
    release=$(ls root/lib/modules/)
    [[ $release == "${1%.x}".* ]] || die "the downloaded kernel is $release; expected Linux $1"
    depmod -b root "$release"
    link_headers
    extract_image
    collect_boot_modules
    echo "$release" >release
)

# Sets kernel_directory and release for the kernel named $1, or for the default if that is empty.
prepare_kernel() {
    local kernels entry
    [[ $(list_kernel_packages) ]] ||
        die "no kernel package is available; on Debian or Ubuntu, run \`apt-get update\`"
    kernels=$(list_guest_kernel_packages)
    while read -ra entry; do
        [[ $1 && $1 != "${entry[0]}" ]] || break
    done <<<"$kernels"
    ((${#entry[@]})) ||
        die "kernel '$1' is not available; choose from: $(cut -d ' ' -f 1 <<<"$kernels" | xargs)"
    mkdir -p "$cache/kernels"
    kernel_directory=$(realpath "$cache/kernels")/${entry[0]}
    ! is_cross_architecture || kernel_directory+=-$architecture
    if [[ ${entry[0]} == debug ]]; then build_debug_kernel; else fetch_kernel "${entry[@]}"; fi
    release=$(<"$kernel_directory/release")
}
