# shellcheck shell=bash
# Completes pinbell's programs. Subcommands and options come from each program's own --help.

_pinbell_complete_words() {
    mapfile -t COMPREPLY < <(compgen -W "$1" -- "${COMP_WORDS[COMP_CWORD]}")
}

_pinbell_list_options() {
    "$@" --help 2>/dev/null | sed -nE 's/^ +(-[a-z], *)?(--[a-z-]+).*/\2/p'
}

_pinbell_run() {
    local i
    for ((i = 2; i <= COMP_CWORD; i++)); do
        case ${COMP_WORDS[i]} in
            --inject)
                # Bash splits a value such as rem_access_err@1%,seed=7 into several words.
                ((i < COMP_CWORD)) || return
                [[ ${COMP_WORDS[i + 1]} != = ]] || ((++i))
                ((++i))
                while [[ ${COMP_WORDS[i + 1]-} == [@=] ]]; do ((i += 2)); done
                ;;
            -*) ((i < COMP_CWORD)) || _pinbell_complete_words "$(_pinbell_list_options "$1" run)" ;;
            *)
                if declare -F _command_offset >/dev/null; then
                    _command_offset "$i"
                elif ((i == COMP_CWORD)); then
                    mapfile -t COMPREPLY < <(compgen -c -- "${COMP_WORDS[i]}")
                fi
                return
                ;;
        esac
    done
}

_pinbell_checkpoint() {
    if ((COMP_CWORD == 2)); then
        _pinbell_complete_words 'show verify convert'
    elif [[ $3 == --format ]]; then
        _pinbell_complete_words 'safetensors tensorflow'
    elif [[ $2 == -* ]]; then
        _pinbell_complete_words "$(_pinbell_list_options "$1" checkpoint "${COMP_WORDS[2]}")"
    else
        compopt -o default
    fi
}

_pinbell() {
    if ((COMP_CWORD == 1)); then
        _pinbell_complete_words "$(_pinbell_list_options "$1"
            "$1" --help 2>/dev/null | sed -nE '/^subcommands/I,$ s/^  ([a-z]+) .*/\1/p')"
    elif [[ ${COMP_WORDS[1]} == run ]]; then
        _pinbell_run "$1"
    elif [[ ${COMP_WORDS[1]} == launch && $2 != -* ]]; then
        compopt -o bashdefault -o default
    elif [[ ${COMP_WORDS[1]} == checkpoint ]]; then
        _pinbell_checkpoint "$@"
    else
        _pinbell_complete_words "$(_pinbell_list_options "$1" "${COMP_WORDS[1]}")"
    fi
}

_pinbell_tool() {
    case ${1##*/}:$3 in
        pinbell_sanity:--memory) _pinbell_complete_words 'ordinary memfd' ;;
        pinbell_sanity:--expect-path) _pinbell_complete_words 'mapped copied assisted' ;;
        *:-m | *:--memory) _pinbell_complete_words 'library ordinary both' ;;
        *:-d | *:--device) _pinbell_complete_words "pinbell0 $(command ls /sys/class/infiniband 2>/dev/null)" ;;
        *:-[song] | *:--size | *:--offset | *:--iterations | *:--gid-index | *:--timeout) ;;
        *) _pinbell_complete_words "$(_pinbell_list_options "$1")" ;;
    esac
}

complete -F _pinbell pinbell
complete -F _pinbell_tool pinbell_copybw pinbell_copylat pinbell_sanity
