import asyncio
import hashlib
import tracemalloc

import pytest

pytestmark = pytest.mark.asyncio(loop_scope="module")

SLEEPERS = r"cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' ' ' | grep -o 'sleep 9[0-9][0-9]' | sort"


async def test_state_lasts_between_commands(box):
    await box.run("cd /tmp; export A=1; declare -A B=([k]='v w'); greet() { echo hi; }; alias ll='echo aliased'; false")
    done = await box.run("echo $? $PWD $A ${B[k]}; greet; ll")
    assert (done.output, done.exit_code, done.timed_out) == ("1 /tmp 1 v w\nhi\naliased\n", 0, False)


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("exit 3", 3),
        ("exit 124", 124),
        ("set -e; false; echo not reached", 1),
        ("exec >/dev/null", 0),
        ("exec 2>&- <&-", 0),
        ("exec true", 0),
        ("kill -9 $$", 137),
        ("kill -9 -1 2>&-; kill -9 $$", 137),
        ("trap - EXIT; exit 5", 5),
    ],
)
async def test_a_command_that_ends_or_breaks_the_shell_ends_only_itself(box, command, status):
    await box.run("KEPT=yes; cd /tmp")
    done = await box.run(command)
    assert (done.output, done.exit_code, done.timed_out) == ("", status, False)
    assert (await box.run("false; echo $KEPT $PWD; echo err >&2")).output == "yes /tmp\nerr\n"


async def test_set_e_applies_to_a_later_command(box):
    await box.run("set -e")
    assert (await box.run("(exit 7); echo not reached")).exit_code == 7
    assert (await box.run("false; echo reached")).output == "reached\n"


async def test_strict_and_tracing_options_show_nothing_of_the_machinery(box):
    await box.run("set -ufx; IFS=:")
    traced = await box.run("echo a")
    await box.run("set +ufx; unset IFS")
    assert traced.output == "++ echo a\na\n"


async def test_a_timeout_keeps_the_output_and_kills_every_child(box):
    await box.run("sleep 901 & FIRST=$!")
    command = """
        X=set; echo a
        (trap '' TERM INT HUP; sleep 902) &
        (env -i setsid sleep 903 &)
        sleep 904; echo not reached
    """
    done = await box.run(command, timeout=3)
    assert (done.output, done.timed_out) == ("a\n", True)
    assert (await box.run(f"echo $X; {SLEEPERS}; kill $FIRST")).output == "set\nsleep 901\n"


@pytest.mark.parametrize("command", ["while :; do :; done", "trap '' TERM; while :; do :; done", "kill -STOP $$"])
async def test_a_shell_that_hangs_by_itself_is_timed_out(box, command):
    await box.run("KEPT=still")
    assert (await box.run(command, timeout=0.3)).timed_out
    assert (await box.run("echo $KEPT")).output == "still\n"


async def test_cancelling_ends_the_command_and_the_shell_goes_on(box):
    started = asyncio.Event()
    task = asyncio.create_task(box.run("echo go; sleep 905", on_output=lambda text: started.set()))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (await box.run(f"{SLEEPERS}; echo end")).output == "end\n"


async def test_nothing_waits_for_a_keyboard(box):
    done = await box.run("cat; read -r line; echo $?; perl; bash; (: </dev/tty) 2>/dev/null || echo $PAGER $GIT_PAGER")
    assert done.output == "1\ncat cat\n"


async def test_a_background_job_lives_on_and_its_output_stays_out_of_later_results(box):
    await box.run("(until [[ -e go ]]; do sleep 0.02; done; seq 100000; touch spoke; exec sleep 906) &")
    done = await box.run("touch go; until [[ -e spoke ]]; do sleep 0.02; done; kill $! && echo alive")
    assert done.output == "alive\n"


async def test_a_here_document_works(box):
    assert (await box.run("cat <<'END'\n$a 'b' \\n\nEND")).output == "$a 'b' \\n\n"


@pytest.mark.parametrize("command", ['echo "open', "echo 'open", "echo $(open", "if true; then", "echo `open", "}"])
async def test_unfinished_syntax_is_an_error_at_once(box, command):
    done = await box.run(command)
    assert (done.exit_code in (1, 2), done.timed_out) == (True, False)
    assert "unexpected" in done.output
    assert (await box.run("if true; then echo fine; fi")).output == "fine\n"


async def test_a_long_command_works(box):
    assert (await box.run(f"wc -c <<'END'\n{'x' * 300_000}\nEND")).output == "300001\n"


async def test_huge_output_gives_head_and_tail_in_flat_memory(box, kind):
    size = 10**9 if kind == "bwrap" else 10**8  # An engine passes it on far more slowly.
    tracemalloc.start()
    done = await box.run(f"printf head; head -c {size} /dev/zero; printf tail", timeout=280)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (done.output[:4], done.output[-4:]) == ("head", "tail")
    assert f"{size + 8 - 16_000:,} characters left out" in done.output
    assert len(done.output) < 16_100
    assert peak < 20 * 2**20


async def test_endless_output_is_timed_out(box):
    done = await box.run("yes", timeout=2)
    assert done.timed_out and done.output.startswith("y\ny\n") and "left out" in done.output


async def test_bad_bytes_do_no_harm_and_a_split_character_survives(box):
    pieces = []
    done = await box.run(r"printf 'a\xff\xe2\x82'; sleep 0.2; printf '\xac\0z\xe2'", on_output=pieces.append)
    assert done.output == "".join(pieces) == "a\ufffd€\0z\ufffd"


async def test_commands_sent_together_keep_their_own_results(box):
    results = await asyncio.gather(*(box.run(f"echo {n}; exit {n}" if n == 2 else f"echo {n}") for n in range(6)))
    assert [done.output for done in results] == [f"{n}\n" for n in range(6)]


async def test_exec_has_its_own_streams_and_none_of_the_shells_state(box):
    await box.run("export SHELLS=1; cd /tmp")
    script = 'cat; echo "$PWD ${SHELLS-unset} $OWN" >&2; exit 9'
    done = await box.exec(["sh", "-c", script], stdin=b"\0\xff", cwd="output", env={"OWN": "a 'b'"})
    assert (done.stdout, done.stderr, done.exit_code) == (b"\0\xff", b"/testbed/output unset a 'b'\n", 9)


async def test_exec_runs_while_the_shell_is_busy(box):
    waiting = asyncio.create_task(box.run("until [[ -e flag ]]; do sleep 0.02; done; echo seen"))
    await box.exec(["touch", "flag"])
    assert (await waiting).output == "seen\n"


async def test_exec_is_timed_out_with_its_children(box):
    done = await box.exec(["sh", "-c", "setsid sleep 907 & sleep 908"], timeout=1)
    assert done.timed_out
    assert (await box.run(SLEEPERS)).output == ""


@pytest.mark.parametrize("command", ["sudo -E echo hi", "sudo -u root -- echo hi", "echo echo hi | sudo -i"])
async def test_sudo_takes_its_usual_options(box, command):
    assert (await box.run(command)).output == "hi\n"


async def test_the_users_path_goes_before_the_sandboxs_own(start):
    async with start(env=("PATH=/opt/my tools",)) as box:
        await box.write("a", b"read")
        assert (await box.run("cat a; echo ${PATH%%:*}")).output == "read/opt/my tools\n"


async def test_a_long_command_arrives_whole_and_leaves_nothing_in_the_shell(box):
    text = "it's \\ a 字 $line\n" * 300_000
    done = await box.run(f"set -a; cat >long <<'END'\n{text}END\nset +a; md5sum <long; declare -p | wc -c")
    digest, _, state = done.output.split()
    assert digest == hashlib.md5(text.encode()).hexdigest() and int(state) < 20_000


async def test_the_model_gets_the_last_state_of_a_progress_bar(box):
    command = r"echo a; for i in $(seq 3000); do printf '\r\e[1m%d/3000' $i; done"
    assert (await box.run_as_shown(command, lambda text: None)).output == "a\n3000/3000"
