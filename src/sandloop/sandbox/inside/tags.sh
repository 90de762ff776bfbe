# Whatever a command starts inherits its tag, which is the otherwise unused limit on file locks.
# Unlike a process group or a variable, it outlasts setsid, a double fork and `env -i`.

# __sandloop_tagged /proc/PID PATTERN
__sandloop_tagged() {
    local limits
    IFS= builtin read -rd '' limits <"$1/limits"
    [[ $limits == *"Max file locks            "$2" "* ]]
}
