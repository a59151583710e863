//! Catches the signals that would terminate the process, so that a command can clean up or forward them.

use std::fs::File;
use std::future::poll_fn;
use std::task::Poll;

use anyhow::{Context as _, Result};
use rustix::process::{Pid, Signal, getpgrp, kill_process};
use rustix::termios::tcgetpgrp;
use tokio::process::Child;
use tokio::signal::unix;

pub struct TerminationSignals {
    listeners: Vec<Listener>,
}

struct Listener {
    signal: Signal,
    stream: unix::Signal,
}

impl TerminationSignals {
    /// Installs the handlers. From then on, these signals no longer terminate the process.
    pub fn catch() -> Result<Self> {
        let mut signals = vec![Signal::INT, Signal::TERM, Signal::QUIT, Signal::USR1, Signal::USR2];
        // A handler for SIGHUP would undo the effect of `nohup`.
        if !is_sighup_ignored() {
            signals.push(Signal::HUP);
        }

        let mut listeners = Vec::new();
        for signal in signals {
            let stream = unix::signal(signal.as_raw().into()).context("cannot catch signals")?;
            listeners.push(Listener { signal, stream });
        }
        Ok(Self { listeners })
    }

    /// Waits for the next signal.
    pub async fn recv(&mut self) -> Signal {
        poll_fn(|context| {
            for listener in &mut self.listeners {
                if listener.stream.poll_recv(context).is_ready() {
                    return Poll::Ready(listener.signal);
                }
            }
            Poll::Pending
        })
        .await
    }
}

/// Sends `signal` to `child`, unless it came from the terminal.
///
/// The terminal signals the whole foreground process group, which includes the child, and many programs
/// abort on a second Ctrl-C.
pub fn forward_signal(signal: Signal, child: &Child) {
    let is_keyboard_signal = signal == Signal::INT || signal == Signal::QUIT;
    if is_keyboard_signal && is_in_foreground() {
        return;
    }
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
        // The child may have just exited.
        let _ = kill_process(pid, signal);
    }
}

fn is_in_foreground() -> bool {
    File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()))
}

/// Reads the mask of ignored signals from `/proc`. On systems other than Linux, this returns false.
fn is_sighup_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let Some(mask) = status.lines().find_map(|line| line.strip_prefix("SigIgn:")) else { return false };
    let sighup_bit = 1 << (Signal::HUP.as_raw() - 1);
    u64::from_str_radix(mask.trim(), 16).is_ok_and(|mask| mask & sighup_bit != 0)
}
