# shellcheck shell=bash
# A small runner for the tests that also run in the VM, where Python is slow to start. A case is
# a string: a function name followed by its arguments.

cases=()
readonly case_timeout_s=240

fail() {
    echo "$*" >&2
    exit 1
}

expect_match() {
    grep -qE -- "$2" "$1" || fail "${1##*/} has no line that matches '$2'"
}

# Runs in a subshell with a private $work_directory, whose logs are printed if the case fails.
run_case() {
    set -e
    work_directory=$(mktemp -d /dev/shm/pinbell-case.XXXXXX)
    server_pid=''
    trap finish_case EXIT
    export PINBELL_DIR=$work_directory/peers
    read -ra words <<<"$1"
    "${words[@]}"
}

finish_case() {
    local status=$?
    [[ ! $server_pid ]] || kill "$server_pid" 2>/dev/null || true
    ((status == 0)) || tail -v -n 40 "$work_directory"/*.log >&2 || true
    rm -rf "$work_directory"
}

# Arguments: --list, or the build directory and then the cases to run (default: all).
run_cases() {
    local name failure_count=0 started_s
    if [[ ${1:-} == --list ]]; then
        printf '%s\n' "${cases[@]}"
        return
    fi
    [[ -x ${1:-}/bin/pinbell ]] || fail "usage: $0 --list | BUILD_DIRECTORY [CASE]..."
    bin=$(realpath "$1")/bin
    shift
    (($#)) || set -- "${cases[@]}"
    for name; do
        started_s=$SECONDS
        # Not in a condition, which would switch off `set -e` in the case.
        (run_case "$name")
        # shellcheck disable=SC2181
        if (($? == 0)); then
            echo "ok      $name ($((SECONDS - started_s)) s)"
        else
            echo "FAILED  $name"
            failure_count=$((failure_count + 1))
        fi
    done
    ((failure_count == 0))
}

# Whether a TCP socket with this local port is in a state that matches $2.
is_port_in_state() {
    local hex
    printf -v hex %04X "$1"
    grep -sqE "^ *[0-9]+: [0-9A-F]+:$hex [0-9A-F:]+ $2 " /proc/net/tcp /proc/net/tcp6
}

choose_port() {
    while port=$((20000 + RANDOM % 10000)) && is_port_in_state $port ..; do :; done
}

# Whether a server listens at $port, by TCP or through the connection manager.
is_listening() {
    is_port_in_state "$port" 0A || compgen -G "$PINBELL_DIR/*-$port-*" >/dev/null
}

start_server() {
    PINBELL_LOG=info timeout $case_timeout_s "$bin/pinbell" run "$@" &>"$work_directory/server.log" &
    server_pid=$!
    until is_listening; do
        kill -0 $server_pid 2>/dev/null || fail "the server exited before listening on port $port"
        sleep 0.02
    done
}

# Runs the client under the command in the array `client_prefix`, then waits for the server, if any.
run_client() {
    # shellcheck disable=SC2154 # set by the cases that need it
    PINBELL_LOG=info timeout $case_timeout_s "${client_prefix[@]}" "$bin/pinbell" run "$@" \
        &>"$work_directory/client.log" || fail "the client exited with $?"
    [[ ! $server_pid ]] || wait "$server_pid" || fail "the server exited with $?"
    server_pid=''
}

# Runs a program as server and as client, over loopback. Each has @SIDE@ replaced in its arguments.
run_pair() {
    choose_port
    start_server "${@//@SIDE@/server}" -p "$port"
    run_client "${@//@SIDE@/client}" -p "$port" 127.0.0.1
}

# Prints the total of one counter in the log of side $2, by default the client.
get_counter_total() {
    local count total=0 line="s/.*pinbell: QP 0x[0-9a-f]+ moved.* $1=([0-9]+) .*/\1/p"
    while read -r count; do
        total=$((total + count))
    done < <(sed -nE "$line" "$work_directory/${2:-client}.log")
    echo $total
}

# The counter $1 must be at least $2 bytes, and at least 90% of the bytes that were not queued:
# the module copies a region's partial first and last pages.
expect_moved() {
    local bytes total_bytes
    bytes=$(get_counter_total "$1")
    total_bytes=$(($(get_counter_total mapped) + $(get_counter_total copied) + $(get_counter_total assisted)))
    ((bytes >= $2 && bytes * 10 >= total_bytes * 9)) ||
        fail "$1=$bytes of $total_bytes bytes; expected at least $2 and 90%"
}
