# gauge ID: reports the container's kills for memory, its tasks, its refused forks and the bytes that it has written.
gauge() {
    local kills=0 tasks=0 refused=0 written=0 file key value
    for file in /sys/fs/cgroup/{memory.events,memory/memory.oom_control,{,pids/}pids.events} /proc/[0-9]*/io; do
        while read -r key value; do
            case $key in
            oom_kill) kills=$value ;;
            max) [[ $file == *pids* ]] && refused=$value ;;
            wchar:) ((written += value)) ;;
            esac
        done <"$file"
    done
    for file in /sys/fs/cgroup/{,pids/}pids.current; do read -r tasks <"$file"; done
    report "$1" "$kills $tasks $refused $written"
}
