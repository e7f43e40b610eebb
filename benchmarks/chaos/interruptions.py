"""Workers are killed, stopped and restarted, each time while the SMTP server owes them an answer."""

import os
import signal
import time


def sigkill(stage):
    """SIGKILL, to a child alone or to a supervisor with its child."""
    size, whole, with_inbox_jobs, cut_off = stage.size, 0, 0, 0
    with stage.open(lease=size.lease):
        commands = stage.start_workers(size.workers)
        for number, (place, pid) in enumerate(_moments(stage, commands, set())):
            held = stage.claimed_by(pid)  # before the kill, since its supervisor then hands them back at once
            cut_off += pid in stage.smtp.unanswered()  # `held` is empty for a quarantine process, which has no row
            if number % 3 == 1:
                whole += 1
                commands[place].kill()
                commands[place] = stage.start_worker()
            else:
                os.kill(pid, signal.SIGKILL)
            with_inbox_jobs += held["database"] > 0
        stage.exactly("kills with a mail accepted and unrecorded", cut_off, size.faults)
        stage.note("of those, of a supervisor too", whole)
        stage.note("of those, with inbox jobs in hand too", with_inbox_jobs)
        stage.audit(range(size.notifications), most_repeats=size.faults * size.concurrency)


def sigterm(stage):
    """SIGTERM to a supervisor, whose place another takes."""
    with stage.open():
        commands, stopped, in_mid_send = stage.start_workers(stage.size.workers), [], 0
        for place, pid in _moments(stage, commands, set()):
            stopped.append(commands[place].terminate().wait_for(stage.stop_message))
            commands[place] = stage.start_worker()
            time.sleep(stage.random.uniform(0.05, 0.3))
            in_mid_send += pid in stage.smtp.unanswered()
        stage.exactly("stops with a mail accepted and unrecorded", in_mid_send, stage.size.faults)
        stage.exactly("clean exits", sum(command.wait() == 0 for command in stopped), stage.size.faults)
        stage.audit(range(stage.size.notifications))


def restart(stage):
    """`notify restart`, which replaces every child."""
    with stage.open():
        commands, in_mid_send, hit = stage.start_workers(stage.size.workers), 0, set()
        for place, pid in _moments(stage, commands, hit):
            hit.update(stage.restart_workers(commands[place], pid))
            in_mid_send += pid in stage.smtp.unanswered()
        stage.exactly("restarts with a mail accepted and unrecorded", in_mid_send, stage.size.faults)
        stage.audit(range(stage.size.notifications))
        stage.note("processes that sent mail", len(stage.smtp.by_worker))


def _moments(stage, commands, hit):
    """Sends the notifications in waves, so that both lanes are at work at each fault.

    In each wave it yields the place of a command and the pid of its child, which then waits for a "250".
    `hit` holds the pids that are on their way out already.
    """
    size, smtp = stage.size, stage.smtp
    wave = size.notifications // size.faults

    def victims():
        unanswered = smtp.unanswered()
        if waiting := unanswered.keys() - hit:
            return [(place, pid) for place, c in enumerate(commands) for pid in c.children if pid in waiting]
        if unanswered:
            smtp.answer(0)
        return []

    def backlog():
        return sum(line.due for line in stage.app.queue.stats(time.time()) if line.line.lane != "database")

    for _ in range(size.faults):
        stage.wait(lambda: backlog() <= wave // 2, "the last wave to ebb")
        smtp.answer(0)
        stage.notify(stage.add_users(wave))
        smtp.answer(stage.random.randrange(wave // 4))
        place, pid = stage.random.choice(stage.wait(victims, "a worker in mid-send"))
        yield place, pid
        hit.add(pid)
        smtp.answer()
