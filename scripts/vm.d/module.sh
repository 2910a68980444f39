# shellcheck shell=bash disable=SC2154 # kernels.sh and the caller define the variables
# Builds the module of $checkout for the kernel that prepare_kernel chose.
shopt -s extglob

# make_module KERNEL_SOURCES [ARGUMENT]...
make_module() {
    local cross=()
    ! is_cross_architecture || cross=("CROSS_COMPILE=$processor-linux-gnu-")
    # BTF for the module would need pahole, and nothing in the guest reads it.
    PATH=$kernel_directory/toolchain/usr/bin:$PATH MAKEFLAGS='' make -s -j"$(nproc)" -C "$1" \
        KDIR="$kernel_directory/headers" KCFLAGS=-Werror CONFIG_DEBUG_INFO_BTF_MODULES= \
        "${cross[@]}" "${@:2}"
}

# Sets module_directory, and locks it until the calling subshell exits. Kbuild writes into the source
# directory, so each kernel builds its own copy of the sources.
build_module() {
    local directory=$checkout/build/vm/$release digest
    if [[ $directory == *[[:space:]:]* ]] || ! mkdir -p "$directory" 2>/dev/null ||
        [[ ! -w $directory ]]; then
        directory=$cache/modules/$release
    fi
    module_directory=$directory/kernel
    mkdir -p "$directory"
    acquire_lock "$directory/lock"
    cd "$checkout" || exit
    local sources=(VERSION kernel/{Kbuild,Makefile,!(probed|*.mod).[ch]} kernel/{probes,uapi}/*.[ch])
    digest=$(sha256sum "${sources[@]}" "$kernel_directory/headers/Module.symvers" | sha256sum)
    [[ $digest != "$(cat "$directory/digest" 2>/dev/null)" ]] || return 0
    require_programs make gcc
    log_message "building the module for Linux $release"
    rm -rf "$module_directory" "$directory/digest"
    cp --parents "${sources[@]}" "$directory"
    # make succeeds despite warnings from modpost and objtool.
    if ! make_module "$module_directory" >"$directory/log" 2>&1 ||
        grep -qiE 'warning: .*(modpost|objtool):' "$directory/log"; then
        die "the module does not build cleanly for Linux $release:"$'\n'"$(<"$directory/log")"
    fi
    echo "$digest" >"$directory/digest"
}
