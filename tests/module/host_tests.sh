#!/usr/bin/env bash
# Host-side tests: the module's build errors, and the exit statuses of scripts/vm.
# Usage: tests/module/host_tests.sh [TEST]...
# shellcheck disable=SC2016 # quoted scripts are expanded in the guest
# shellcheck disable=SC2317 # tests are called by name
set -uo pipefail

cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../.." || exit
vm=$PWD/scripts/vm
# shellcheck source-path=SCRIPTDIR source=../../scripts/vm.d/kernels.sh
source scripts/vm.d/kernels.sh

scratch=$(mktemp -d /tmp/pinbell-host-tests.XXXXXX)
trap 'rm -rf "$scratch"' EXIT

# expect_exit STATUS STDERR_PATTERN COMMAND...
expect_exit() {
    local status=0
    "${@:3}" >"$scratch/stdout" 2>"$scratch/stderr" || status=$?
    ((status == $1)) && [[ $(<"$scratch/stderr") =~ $2 ]] && return
    echo "expected status $1 and /$2/, but got status $status and:"
    tail -n 30 "$scratch/stderr"
    return 1
}

build_module_copy() {
    prepare_kernel ''
    mkdir -p "$scratch/build"
    cp -r VERSION kernel "$scratch/build"
    make -C "$scratch/build/kernel" KDIR="$kernel_directory/headers" "$@"
}

# Runs a Perl script in the root cgroup, so that the guest's clean-up does not kill its child.
run_outside_cgroup() {
    "$vm" sh -c 'echo 0 >/sys/fs/cgroup/cgroup.procs; perl -e "$1" >/dev/null 2>&1' sh "$1"
}

test_build_without_headers_names_the_package() {
    expect_exit 2 'install linux-headers' make -C kernel KDIR="$scratch/missing"
}

test_build_stops_if_no_probe_can_compile() {
    expect_exit 2 'control probe does not compile' build_module_copy KCFLAGS='-include missing.h'
}

test_vm_passes_arguments_environment_streams_and_status() {
    local arguments=("it's" '$(false)' '' $'two\nlines' '*' '--user')
    printf '#!/bin/sh\nprintf "[%%s]" "$PWD" "$PINBELL_X" "$@"; echo oops >&2; exit 7\n' \
        >"$scratch/command"
    chmod +x "$scratch/command"
    cd "$scratch" || return
    PINBELL_X="a 'b'" expect_exit 7 '^oops$' "$vm" --no-module ./command "${arguments[@]}" &&
        printf '[%s]' "$scratch" "a 'b'" "${arguments[@]}" | cmp - stdout
}

test_vm_gives_a_user_soft_roce_and_private_scratch_directories() {
    expect_exit 0 '' "$vm" --no-module --user --soft-roce sh -ec '
        [ "$(id -u)" != 0 ]
        grep -q ffff:c000:0201 /sys/class/infiniband/rxe0/ports/1/gids/1
        touch "$1.written" /run/x /dev/shm/x
        ! touch /var/tmp/x' sh "$scratch" && [[ ! -e $scratch.written ]]
}

test_vm_rejects_an_unknown_kernel() {
    expect_exit 125 'choose from' "$vm" --kernel 0.1 true
}

test_vm_reports_a_hang() {
    expect_exit 124 'hang: not finished' "$vm" --no-module --timeout 1 sleep 1000
}

test_vm_reports_a_kernel_warning() {
    expect_exit 125 'kernel reported' "$vm" --no-module sh -c 'echo "<4>WARNING: a test" >/dev/kmsg'
}

test_vm_reports_a_kernel_crash() {
    expect_exit 125 'Kernel panic' "$vm" --no-module sh -c 'echo c >/proc/sysrq-trigger'
}

test_vm_reports_a_leaked_pin() {
    # The number is PINBELL_REGION_PIN; the parent returns once its child has pinned a byte.
    expect_exit 125 'leaked pin' run_outside_cgroup '
        pipe(PINNED, DONE);
        if (fork) { close DONE; <PINNED>; exit }
        open(DOMAIN, "+<", "/dev/pinbell") or die;
        $byte = "x";
        $address = unpack("Q", pack("p", $byte));
        $request = pack("QQQLL", $address, 1, $address & 0xffff, 0, 0);
        ioctl(DOMAIN, 0x4020be01, $request) or die;
        close DONE;
        sleep'
}

test_vm_reports_a_failed_rmmod() {
    expect_exit 125 'rmmod pinbell failed' run_outside_cgroup '
        open(DOMAIN, "+<", "/dev/pinbell") or die;
        fork or sleep'
}

(($#)) || mapfile -t tests < <(compgen -A function test_)
failed=0
for name in "${tests[@]}" "$@"; do
    name=${name#test_}
    if ("test_$name"); then echo "ok    $name"; else echo "FAIL  $name" && failed=1; fi
done
exit $failed
