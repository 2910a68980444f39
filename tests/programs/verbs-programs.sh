# shellcheck shell=bash disable=SC2154 # cases.sh defines bin and work_directory
# Cases that run the distribution's own verbs programs. ROUTE selects the memory access path:
# module, mapped (a shared file), copied or assisted.

readonly iterations=20

check_devinfo() {
    "$bin/pinbell" run ibv_devinfo -v &>"$work_directory/devinfo.log"
    [[ $(grep -m 1 hca_id "$work_directory/devinfo.log") == *pinbell0 ]] || fail "pinbell0 is not first"
    expect_match "$work_directory/devinfo.log" 'state:\s+PORT_ACTIVE'
    expect_match "$work_directory/devinfo.log" 'GID\[ *0\]:\s+[0-9a-f]{4}:'
}

# Sets the environment, and `memory` to perftest's options.
configure_route() {
    memory=()
    case $1 in
        module) export PINBELL_MODULE=auto ;;
        mapped)
            export PINBELL_MODULE=off PINBELL_MAP_FILES=1
            truncate -s 64M "$work_directory"/{server,client}.memory
            memory=("--mmap=$work_directory/@SIDE@.memory")
            ;;
        copied) export PINBELL_MODULE=off PINBELL_PATHS=mapped,copied ;;
        assisted) export PINBELL_MODULE=off PINBELL_PATHS=assisted ;;
        *) fail "route is '$1'; expected module, mapped, copied or assisted" ;;
    esac
}

# Yama's ptrace policy, as on Ubuntu, denies process_vm_readv between sibling processes.
get_expected_path() {
    if [[ $1 == copied && $(cat /proc/sys/kernel/yama/ptrace_scope 2>/dev/null) == [1-3] ]]; then
        echo assisted
    else
        echo "$1"
    fi
}

# run_pingpong ROUTE [OPTION]...
run_pingpong() {
    local route=$1 size_bytes=262144
    configure_route "$route"
    run_pair ibv_rc_pingpong -n $iterations -s $size_bytes "${@:2}"
    ! grep -q 'invalid data' "$work_directory"/*.log || fail "ibv_rc_pingpong found wrong data"
    expect_moved "$(get_expected_path "$route")" $((iterations * size_bytes))
}

# Payloads that fit in the shared ring are counted as queued.
run_small_pingpong() {
    run_pair ibv_rc_pingpong -n $iterations -s 8
    expect_moved queued $((iterations * 8))
}

# run_perftest ROUTE PROGRAM [-a]
run_perftest() {
    local route=$1 program=$2 path size=(-s 262144) last_bytes=262144
    path=$(get_expected_path "$route")
    if [[ $program == ib_atomic_* ]]; then
        size=() last_bytes=8
        [[ $route != copied ]] || path=assisted
    elif [[ ${3:-} == -a ]]; then
        size=(-a) last_bytes=8388608
    fi
    configure_route "$route"
    run_pair "$program" -F -n $iterations "${size[@]}" "${memory[@]}"
    expect_match "$work_directory/client.log" "^ *$last_bytes +$iterations +[0-9]"
    expect_moved "$path" $((iterations * last_bytes))
}

# Sets `calls` to the number of system calls in a client that makes $2 operations.
count_system_calls() {
    # shellcheck disable=SC2034 # read by run_pair
    local client_prefix=(strace -c -f -o "$work_directory/strace.log") size=(-s 64)
    [[ $1 != ib_atomic_* ]] || size=()
    run_pair "$1" -F --noPeak -n "$2" "${size[@]}" "${memory[@]}"
    calls=$(awk '$NF == "total" { print $4 }' "$work_directory/strace.log")
    ((calls > 0)) || fail "strace counted no system calls"
}

# check_no_system_calls ROUTE PROGRAM. Set-up varies by a few calls from run to run.
check_no_system_calls() {
    local set_up_calls
    configure_route "$1"
    count_system_calls "$2" 1000
    set_up_calls=$calls
    count_system_calls "$2" 1001000
    expect_moved mapped 8000000
    ((calls - set_up_calls < 50)) || fail "a million operations made $((calls - set_up_calls)) calls"
}

# The control for check_no_system_calls: unmapped memory does need them.
check_system_calls_are_counted() {
    local set_up_calls
    configure_route copied
    count_system_calls ib_write_bw 1000
    set_up_calls=$calls
    count_system_calls ib_write_bw 21000
    ((calls - set_up_calls >= 50)) || fail "strace saw only $((calls - set_up_calls)) more calls"
}

# add_program_cases ROUTE [-a]
add_program_cases() {
    local program
    [[ $1 == mapped ]] || cases+=("run_pingpong $1" "run_pingpong $1 -e -c")
    for program in ib_{send,write,read}_{lat,bw}; do cases+=("run_perftest $1 $program${2:+ $2}"); done
    for program in ib_atomic_{lat,bw}; do cases+=("run_perftest $1 $program"); done
}
