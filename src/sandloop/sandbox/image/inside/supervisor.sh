# Process 1 of every sandbox. It reads its orders from standard input, and the sandbox ends with that stream.
# Signals from inside cannot kill process 1, and all that it does in an emergency needs no new process.

exec 3>&1 4>&2 >/dev/null 2>&1
source "${BASH_SOURCE%/*}/tags.sh"
[[ -v LC_ALL ]] || LC_ALL=C # Not exported. It spares this process the loading of a locale.
set -m # Children get their own process group, and do not inherit an ignored SIGINT.
trap : HUP INT QUIT TERM PIPE

# report ID TEXT: one short write, which other writers cannot split.
report() { printf '\0%s %s\0' "$1" "$2" >&3; }

# spawn_shell USER: as root if USER is empty.
spawn_shell() {
    exec 9>&-
    coproc { exec -a bash ${1:+"${BASH_SOURCE%/*}/become" "$1"} "$BASH" --norc --noprofile >&3 2>&4 3>&- 4>&-; }
    shell=$! __sandloop_unused=1
    exec 9>&"${COPROC[1]}"
}

# start_shell USER SCRIPT: it takes a shell that was spawned ahead, if there is one.
start_shell() {
    [[ ${__sandloop_unused-} ]] || spawn_shell "$1"
    __sandloop_unused=
    printf '%s\n' "$2" >&9
}

# tell_shell ID SCRIPT
tell_shell() {
    if kill -0 "$shell"; then printf '%s\n' "$2" >&9; else report "$1" absent; fi
}

# check_shell ID: reports for a shell that died without a word.
check_shell() {
    kill -0 "$shell" || { wait "$shell"; report "$1" "died $?"; }
}

# signal_shell SIGNAL
signal_shell() { kill "-$1" "$shell"; }

# look ID: reports whether any command has left a process, or a file in shared memory.
look() {
    local process
    compgen -G '/dev/shm/*' && report "$1" 1 && return
    for process in /proc/[0-9]*; do
        [[ $process != /proc/1 && $process != "/proc/$shell" ]] && __sandloop_tagged "$process" && report "$1" 1 && return
    done
    report "$1" 0
}

# stop TAG: kills what a command started, except the shell. Without a tag, it kills what any did.
stop() {
    local seen=" /proc/1 /proc/$shell " again=1 process
    while [[ $again ]]; do
        again=
        for process in /proc/[0-9]*; do
            if [[ $seen != *" $process "* ]] && __sandloop_tagged "$process" "$1"; then
                kill -KILL "${process#/proc/}"
                seen+="$process " again=1
            fi
        done
    done
}
