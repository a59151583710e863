//! The signals that ask a program to stop, caught so that it can finish its business first.

use std::fs::File;
use std::future::poll_fn;
use std::task::Poll;

use anyhow::{Context as _, Result};
use rustix::process::{Pid, Signal, getpgrp, kill_process};
use rustix::termios::tcgetpgrp;
use tokio::process::Child;
use tokio::signal::unix;

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// From here on these signals no longer end the process.
    pub fn catch() -> Result<Self> {
        let hangup = Some(Signal::HUP).filter(|_| !hangups_are_ignored());
        let all =
            [Signal::INT, Signal::TERM, Signal::QUIT, Signal::USR1, Signal::USR2].into_iter().chain(hangup);
        let caught = all.map(|signal| Ok((signal, unix::signal(signal.as_raw().into())?)));
        caught.collect::<std::io::Result<_>>().map(Self).context("cannot catch signals")
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|task| {
            let ready = self
                .0
                .iter_mut()
                .find_map(|(signal, from)| from.poll_recv(task).is_ready().then_some(*signal));
            ready.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// Sends `signal` on to `child`, unless the terminal has: many programs abort on a second Ctrl-C.
pub fn pass_on(signal: Signal, child: &Child) {
    let in_foreground = || File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()));
    let from_terminal = [Signal::INT, Signal::QUIT].contains(&signal) && in_foreground();
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)).filter(|_| !from_terminal) {
        // It may have just ended.
        let _ = kill_process(pid, signal);
    }
}

/// Whether this runs under `nohup`, which catching the signal would undo. Only Linux says.
fn hangups_are_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & (1 << (Signal::HUP.as_raw() - 1)) != 0)
}
