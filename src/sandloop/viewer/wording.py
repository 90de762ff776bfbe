"""A summary in words and cells, the same for the terminal and the pages."""

from collections.abc import Callable
from functools import partial

from sandloop.core.messages import Usage
from sandloop.core.settings import CHECKS
from sandloop.core.text.wording import counted, listing
from sandloop.store.summary import ABILITIES, Difference, Interval, ModeSummary, Summary

LIMITS = ("max_steps", "max_tokens", "max_cost")
MOST_IDS = 200


def percent(share: float | None) -> str:
    return "none" if share is None else f"{share:.1%}"


def points(share: float) -> str:
    return f"{100 * share:+z.1f}"


def span(interval: Interval | None, show: Callable[[float], str] = percent) -> str:
    return " to ".join(map(show, interval)) if interval else "none"


def dollars(usage: Usage | None) -> str:
    return "unknown" if usage is None or usage.cost is None else f"${usage.cost:,.{2 if usage.cost >= 1 else 4}f}"


def size(count: float) -> str:
    for unit in ("bytes", "KiB", "MiB"):
        if count < 1024:
            return f"{round(count, 1):,g} {unit}"
        count /= 1024
    return f"{count:,.1f} GiB"


def times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min"


def ends(text: str, length: int) -> str:
    """Both ends of a long text, since an answer comes last."""
    return text if len(text) <= length else f"{text[: length // 2]} […] {text[-length // 2 :]}"


def finding(difference: Difference, after: str, before: str) -> str:
    """Says which side is better, or that the data cannot tell."""
    interval = f"95% interval {span(difference.ci, points)}, on {counted(difference.problems, 'problem')}"
    if difference.within_noise:
        return f"The difference is within noise: {points(difference.mean)} points for {after} ({interval})."
    direction = "higher" if difference.mean > 0 else "lower"
    return (
        f"The score is {100 * abs(difference.mean):.1f} points {direction} for {after} than for {before} ({interval})."
    )


def is_a_check(summary: Summary) -> bool:
    return bool(summary.modes) and summary.modes.keys() <= set(CHECKS)


def subject(summary: Summary) -> str:
    return f"{'A check of' if is_a_check(summary) else summary.settings['model'] + ' on'} {summary.settings['data']}"


def headline(summary: Summary) -> str:
    if is_a_check(summary):
        return _soundness(summary)
    checked = f" {_soundness(summary)}" if summary.modes.keys() & set(CHECKS) else ""
    return _result(summary) + checked


def _result(summary: Summary) -> str:
    if summary.difference:
        return finding(summary.difference, "the sandbox", "plain mode")
    scored = [(name, mode) for name, mode in summary.modes.items() if mode.n and name not in CHECKS]
    if len(scored) == 1:
        name, mode = scored[0]
        return f"The score in {name} mode is {percent(mode.score)} (95% interval {span(mode.ci)})."
    return "No problem has a score in both modes." if scored else "No run has a score."


def _soundness(summary: Summary) -> str:
    wanting = {name for ids in faults(summary).values() for name in ids}
    tasks = counted(summary.passed_check + len(wanting), "task")
    return f"Passed the check: {summary.passed_check:,} of {tasks}{' so far' * bool(summary.unfinished)}."


def faults(summary: Summary) -> dict[str, list[str]]:
    """The ids that the modes which check the tasks have found wanting, by the words that lead up to them."""
    found = {
        "The solution fails in": summary.failing_solutions,
        "A score with no work in": summary.passing_untouched,
        "An error in place of a score in": summary.unchecked,
    }
    return {opening: ids for opening, ids in found.items() if ids}


def faulty_tasks(summary: Summary) -> list[str]:
    return [f"{opening}: {listing(ids, MOST_IDS)}" for opening, ids in faults(summary).items()]


def price(summary: Summary) -> str:
    """What the sandbox takes, against plain mode. Empty without both."""
    sandbox, plain = summary.modes.get("sandbox"), summary.modes.get("plain")
    if not (sandbox and plain and sandbox.n and plain.n):
        return ""
    amounts = {
        "the cost": [(mode.usage.cost or 0) / (mode.n + mode.errors) for mode in (sandbox, plain)],
        "the tokens": [sandbox.tokens, plain.tokens],
        "the time": [sandbox.seconds, plain.seconds],
    }
    ratios = [f"{ours / theirs:,.1f} times {what}" for what, (ours, theirs) in amounts.items() if ours and theirs]
    listed = " and ".join(filter(None, [", ".join(ratios[:-1]), *ratios[-1:]]))
    return listed and f"A run in the sandbox takes {listed} of a plain one."


def spent(summary: Summary) -> Usage:
    """In all modes, and on judging."""
    return sum((mode.usage + (mode.judge_usage or Usage()) for mode in summary.modes.values()), Usage())


def group_table(summary: Summary) -> list[list[str]]:
    """With a heading for each column first. Empty without `--by`."""
    headings = [str(summary.settings.get("by")), "Problems", *map(str.capitalize, summary.modes)]
    rows = [[*headings, *["Difference"] * bool(summary.difference)]]
    rows[0] += ["95% interval"] * bool(summary.difference or len(summary.modes) == 1)
    for name, group in summary.groups.items():
        problems = max((mode.problems for mode in group.modes.values()), default=0)
        rows.append([name, f"{problems:,}", *(percent(group.modes[mode].score) for mode in summary.modes)])
        if summary.difference:
            gap = group.difference
            rows[-1] += [points(gap.mean), span(gap.ci, points)] if gap else ["none", "none"]
        elif len(summary.modes) == 1:
            rows[-1].append(span(next(iter(group.modes.values())).ci))
    return rows if summary.groups else []


def lacks(summary: Summary) -> list[str]:
    """What resuming would make up for."""
    stand = not summary.settings.get("scorer_digest")  # A function can be mended, so its runs are made again.
    errors = sum(mode.errors - mode.ungraded * stand for mode in summary.modes.values())
    said = []
    if errors:
        said.append(
            f"Left out of the scores: {counted(errors, 'run')} in which the provider, sandbox or scorer failed."
        )
    if summary.unfinished:
        said.append(f"Not finished: {counted(summary.unfinished, 'run')} to go.")
    return said


def caveats(summary: Summary) -> list[str]:
    """What a reader must know before trusting the headline."""
    if said := lacks(summary):
        said[-1] += f" To go on, give the same command with -o {summary.folder}"
        said[-1] += ", or a new -o once a task has been changed" * bool(summary.unchecked)
    return said + treatment(summary)


def treatment(summary: Summary) -> list[str]:
    """What was left out, and how runs that ended without a reply were counted."""
    said = []
    if refused := summary.settings.get("refused"):
        said.append(
            f"Left out, as not supported or malformed: {counted(len(refused), 'task')} ({listing(list(refused))})."
        )
    for name, mode in summary.modes.items():
        if blocked := mode.stop_reasons.get("blocked"):
            said.append(
                f"Scored as having no answer: {counted(blocked, f'{name} run')} that a filter or policy blocked."
            )
        if mode.ungraded:
            said.append(
                f"Left out of the score: {counted(mode.ungraded, f'finished {name} run')} that could not be graded, "
                f"perhaps through the model's own doing. With each as 0, the score is {percent(mode.least_score)}."
            )
        if mode.uncounted and name not in CHECKS:
            said.append(
                f"Left out of the tokens a run: {counted(mode.uncounted, f'{name} run')} with no count, "
                "such as one whose prompt is too long for the model."
            )
    return said


def _shown_ks(summary: Summary) -> list[int]:
    most = max((len(mode.pass_at_k or ()) for mode in summary.modes.values()), default=0)
    return [k for k in range(1, most + 1) if k in (most, 5, 10, 100) or k.bit_count() == 1]


def _pass_at(k: int, mode: ModeSummary) -> str:
    return percent((mode.pass_at_k or {}).get(k))


def measures(summary: Summary) -> list[tuple[str, list[str]]]:
    """The rows of the table that has a column for each mode."""
    modes = summary.modes.values()
    rows: dict[str, Callable[[ModeSummary], str]] = {
        "Score": lambda mode: percent(mode.score),
        "95% interval": lambda mode: span(mode.ci),
        **{f"pass@{k}": partial(_pass_at, k) for k in _shown_ks(summary)},
        **(
            {"Majority vote": lambda mode: percent(mode.majority)} if any(m.majority is not None for m in modes) else {}
        ),
        "Runs scored": lambda mode: f"{mode.n:,}",
        "  stopped by a limit": lambda mode: f"{sum(mode.stop_reasons.get(limit, 0) for limit in LIMITS):,}",
        "Runs failed": lambda mode: f"{mode.errors:,}",
    }
    if summary.modes.keys() <= set(CHECKS):
        return [(label, [rows[label](mode) for mode in modes]) for label in ("Score", "Runs scored", "Runs failed")]
    if summary.settings.get("policy_digest"):
        rows["Interventions"] = lambda mode: f"{mode.interventions:,}"
    if summary.settings.get("policy_digest") or any("blocked" in mode.stop_reasons for mode in modes):
        rows["Runs blocked"] = lambda mode: f"{mode.stop_reasons.get('blocked', 0):,}"
    rows |= {
        "Tokens a run, counted once": lambda mode: f"{mode.tokens:,.0f}" if mode.tokens else "unknown",
        "Tokens billed, input": lambda mode: f"{mode.usage.input_tokens:,}",
        "  of which cached": lambda mode: f"{mode.usage.cached_tokens:,}",
        "Tokens billed, output": lambda mode: f"{mode.usage.output_tokens:,}",
        "Cost": lambda mode: dollars(mode.usage),
    }
    if any(mode.judge_usage for mode in modes):
        rows["Cost of judging"] = lambda mode: dollars(mode.judge_usage)
    rows |= {"Seconds a run": lambda mode: f"{mode.seconds:,.1f}", "Turns a run": lambda mode: f"{mode.steps:,.1f}"}
    table = [(label, [cell(mode) for mode in modes]) for label, cell in rows.items()]
    if "sandbox" in summary.modes:
        for name, label in ABILITIES.items():
            table.append((f"  with {label.lower()}", [percent(mode.abilities[name]) for mode in modes]))
    return table
