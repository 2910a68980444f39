# shellcheck shell=bash disable=SC2154 # cases.sh and with-module define the variables
# Cases for `pinbell doctor` and `pinbell stat` with the module loaded.

limited_user=("${as_user[@]}" prlimit --memlock=8388608)

# run_doctor [PREFIX]...
run_doctor() {
    "$@" "$bin/pinbell" doctor &>"$work_directory/doctor.log" || fail "the doctor exited with $?"
}

expect_finding() {
    expect_match "$work_directory/doctor.log" "$1"
}

# Installs the module that scripts/vm loaded, in a private mount namespace.
doctor_accepts_installed_module() {
    # shellcheck disable=SC2016 # expanded by the inner shell
    run_doctor unshare --mount sh -ec '
        mount -t tmpfs modules "$0" && cp /run/vm/exchange/pinbell.ko "$0"
        depmod 2>/dev/null && exec "$@"' "/lib/modules/$(uname -r)"
    expect_finding '^ok +installed +/.*/pinbell.ko$'
    expect_finding "^ok +versions .* $(</sys/module/pinbell/version)$"
    expect_finding '^ok +memlock +no limit'
    expect_finding '^ +mapped +ordinary memory$'
}

doctor_reports_user_limits() {
    local policy=/proc/sys/kernel/yama/ptrace_scope saved_scope
    saved_scope=$(<$policy)
    echo 1 >$policy
    (run_doctor "${limited_user[@]}") || true
    echo "$saved_scope" >$policy
    expect_finding '^warning +memlock +the limit is 8.0MiB'
    expect_finding 'fix: .*usermod -aG pinbell nobody'
    expect_finding 'ptrace_scope=1 forbids'
    expect_finding '^ +mapped +ordinary memory$'
    expect_finding '^ +assisted +ordinary memory beyond 8.0MiB'
}

doctor_reports_inaccessible_device_node() {
    install -m 600 /dev/null "$work_directory/node"
    # shellcheck disable=SC2016 # expanded by the inner shell
    run_doctor unshare --mount sh -c 'mount --bind "$0" /dev/pinbell && exec "$@"' "$work_directory/node" \
        "${as_user[@]}"
    expect_finding '^warning +node +/dev/pinbell is not accessible'
    expect_finding 'without the module'
}

# run_stat [PREFIX]...
run_stat() {
    "$@" "$bin/pinbell" stat --json >"$work_directory/stat.log"
}

stat_reports_module_counters() {
    "${limited_user[@]}" "$bin/pinbell_copybw" -m ordinary -s 1M -n 1000000 &>"$work_directory/tool.log" &
    server_pid=$!
    local deadline_s=$((SECONDS + 60))
    until run_stat "${as_user[@]}" && grep -qE '"mapped":[1-9][^}]*"module":[1-9]' "$work_directory/stat.log"; do
        kill -0 $server_pid || fail "pinbell_copybw exited before any traffic was counted"
        ((SECONDS < deadline_s)) || fail "pinbell stat showed no module traffic within 60 s"
    done
    kill -STOP $server_pid
    "$bin/pinbell" stat >"$work_directory/table.log"
    run_stat setpriv --reuid=1234
    cp "$work_directory/stat.log" "$work_directory/other-user.log"
    run_stat unshare --pid --fork --mount-proc
    local pinned=2.0MiB # a source and a destination
    { kill -KILL $server_pid && wait $server_pid; } 2>/dev/null || true

    expect_match "$work_directory/table.log" "^ *$server_pid +nobody +[1-9] +$pinned .* pinbell_copybw$"
    expect_match "$work_directory/table.log" "^ *$server_pid +[1-9] +[1-9] +$pinned +0 +[1-9]"
    expect_match "$work_directory/other-user.log" '"module_loaded":true,"processes":\[\]'
    expect_match "$work_directory/stat.log" '"pid":null,"name":null,"uid":65534,.*"pinned_bytes":[1-9]'
}

# shellcheck disable=SC2034 # with-module runs them
operator_cases=(
    doctor_accepts_installed_module
    doctor_reports_user_limits
    doctor_reports_inaccessible_device_node
    stat_reports_module_counters
)
