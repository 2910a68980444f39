#!/usr/bin/env bash
# Checks the results of the compile probes against a kernel's headers.
# Usage: tests/module/probe_tests.sh KERNEL | --clang
set -euo pipefail

checkout=$(realpath "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../..")
# shellcheck source-path=SCRIPTDIR source=../../scripts/vm.d/kernels.sh
source "$checkout/scripts/vm.d/kernels.sh"
# shellcheck source-path=SCRIPTDIR source=../../scripts/vm.d/module.sh
source "$checkout/scripts/vm.d/module.sh"

# An identifier that is in the headers if and only if the probe should compile.
declare -A identifiers=(
    [anon_exclusive]=PG_anon_exclusive [folios]=page_folio [huge_fault_enum]=PE_SIZE_PMD
    [pfn_t]=pfn_t [vm_flags_mod]=vm_flags_mod)

# The kernel was configured for GCC, and some of its settings need options that clang 14 lacks.
readonly clang_arguments=(CC=clang CONFIG_CC_IS_CLANG=y CONFIG_CC_IS_GCC= CONFIG_RETHUNK= CONFIG_SLS=
    CONFIG_INIT_STACK_ALL_ZERO= CONFIG_FTRACE_MCOUNT_USE_CC=
    CONFIG_CC_IMPLICIT_FALLTHROUGH=-Wimplicit-fallthrough CONFIG_GCC_VERSION=0)

print_expected_defines() {
    local probe name
    for probe in "$checkout"/kernel/probes/*.c; do
        name=$(basename "$probe" .c)
        if [[ $name == control ]] || grep -qwr "${identifiers[$name]:?$name has no identifier}" \
            "$kernel_directory"/root/usr/src/*/include/linux/{mm,page-flags}.h; then
            echo "#define HAVE_${name^^}"
        fi
    done
}

check_default_compiler() (
    build_module
    diff <(print_expected_defines) "$module_directory/probed.h"
)

check_clang() (
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    cp -r "$checkout"/{VERSION,kernel} "$scratch"
    make_module "$scratch/kernel" "${clang_arguments[@]}"
    diff <(print_expected_defines) "$scratch/kernel/probed.h"
)

if [[ ${1:?name a kernel, or --clang} == --clang ]]; then
    prepare_kernel ''
    check_clang
else
    prepare_kernel "$1"
    check_default_compiler
fi
echo "ok    the probes agree with the headers of Linux $release"
