//! Runs seeds and scenarios.
//!
//! `mad_turmoil` replaces this program's source of randomness and stops its clock, which reaches
//! into every library: tokio's order of waking, Raft's election timers, QUIC's ids, hash maps. It
//! can be seeded once, so each seed has a process of its own.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use clap::{Args, Parser, ValueEnum as _};
use countersign_simulation::faults::Fault;
use countersign_simulation::scenario::plan::Costs;
use countersign_simulation::scenario::{Report, lag, sharding};
use countersign_simulation::seed;
use rand::SeedableRng as _;

/// In real time. A seed that takes this long is in a loop in which simulated time stands still.
const WATCHDOG: Duration = Duration::from_secs(600);

#[derive(Args)]
struct Conditions {
    /// Only these faults
    #[arg(long, value_delimiter = ',')]
    faults: Vec<Fault>,
    /// Plants a bug, to see that a check fails. docs/simulation.md lists them
    #[cfg(debug_assertions)]
    #[arg(long)]
    plant: Option<countersign_core::planted::Bug>,
}

impl Conditions {
    fn flags(&self) -> Vec<String> {
        let names: Vec<_> =
            self.faults.iter().filter_map(|it| Some(it.to_possible_value()?.get_name().to_owned())).collect();
        let faults = (!names.is_empty()).then(|| format!("--faults={}", names.join(",")));
        #[cfg(debug_assertions)]
        let faults = faults.into_iter().chain(self.plant.map(|bug| format!("--plant={bug}")));
        faults.into_iter().collect()
    }
}

/// Runs real nodes over a simulated network, clock and disk, and checks every history
#[derive(Parser)]
enum Task {
    /// Runs one seed
    Seed {
        seed: u64,
        /// Prints the whole history
        #[arg(long, short)]
        verbose: bool,
        #[command(flatten)]
        conditions: Conditions,
    },
    /// Runs the seeds from FIRST to LAST, and counts what happened in them
    Sweep {
        first: u64,
        last: u64,
        /// Stops at the first seed that fails
        #[arg(long)]
        fail_fast: bool,
        #[command(flatten)]
        conditions: Conditions,
    },
    /// Reports who lags beside a noisy tenant, by stream_capacity
    Lag {
        /// Where to write its picture, as SVG
        #[arg(long)]
        plot: Option<PathBuf>,
    },
    /// Reports load and traffic by shards and nodes, the pause of a move, and a capacity plan
    Sharding {
        /// Where to write its picture, as SVG
        #[arg(long)]
        plot: Option<PathBuf>,
        #[command(flatten)]
        costs: Costs,
    },
}

fn main() -> Result<ExitCode> {
    let clean = match Task::parse() {
        Task::Seed { seed, verbose, conditions } => run_seed(seed, verbose, &conditions)?,
        Task::Sweep { first, last, fail_fast, conditions } => sweep(first..=last, fail_fast, &conditions)?,
        Task::Lag { plot } => show(seeded(0, lag::report)??, plot)?,
        Task::Sharding { plot, costs } => show(seeded(0, || sharding::report(&costs))??, plot)?,
    };
    Ok(if clean { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Runs `work` on a new thread, since this one has already drawn the keys of its hash maps.
fn seeded<T: Send>(seed: u64, work: impl FnOnce() -> T + Send) -> Result<T> {
    mad_turmoil::rand::set_rng(rand::rngs::StdRng::seed_from_u64(seed));
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, work)?;
        thread.join().map_err(|_| anyhow::anyhow!("the simulation itself panicked"))
    })
}

fn show(report: Report, plot: Option<PathBuf>) -> Result<bool> {
    print!("{}", report.text);
    if let Some(path) = plot {
        std::fs::write(&path, report.svg).with_context(|| format!("{} cannot be written", path.display()))?;
    }
    Ok(true)
}

fn replay(seed: u64, conditions: &Conditions) -> String {
    let profile = if cfg!(debug_assertions) { "" } else { " --release" };
    let flags: String = conditions.flags().iter().map(|flag| format!(" {flag}")).collect();
    format!(
        "replay: cargo run{profile} -p countersign-simulation --bin simulate -- seed {seed}{flags} --verbose"
    )
}

fn run_seed(seed: u64, verbose: bool, conditions: &Conditions) -> Result<bool> {
    #[cfg(debug_assertions)]
    conditions.plant.inspect(|bug| bug.plant());
    let hung = format!("seed {seed} does not end\n{}", replay(seed, conditions));
    std::thread::spawn(move || {
        std::thread::sleep(WATCHDOG);
        eprintln!("{hung}");
        std::process::exit(2);
    });
    let verdict = seeded(seed, || seed::run(&conditions.faults, verbose))?;
    let (layout, clean) = (&verdict.layout, verdict.violations.is_empty());
    let word = if clean { "is clean" } else { "FAILED" };
    println!(
        "seed {seed} {word}: nodes {}, shards {}, history {}",
        layout.nodes, layout.shards, verdict.digest
    );
    if clean {
        print_counts(&verdict.counts);
    } else {
        verdict.violations.iter().for_each(|violation| println!("  {violation}"));
        println!("{}", replay(seed, conditions));
    }
    Ok(clean)
}

fn print_counts(counts: &BTreeMap<String, u64>) {
    counts.iter().filter(|(_, times)| **times > 0).for_each(|(what, times)| println!("{times:9} {what}"));
}

fn sweep(seeds: std::ops::RangeInclusive<u64>, fail_fast: bool, conditions: &Conditions) -> Result<bool> {
    ensure!(
        !seeds.is_empty(),
        "there is no seed from {} to {}: give the lower first",
        seeds.start(),
        seeds.end()
    );
    let (mut counts, mut clean, mut failed) = (BTreeMap::<String, u64>::new(), 0, Vec::new());
    for seed in seeds {
        let mut child = Command::new(std::env::current_exe()?);
        let ended = child
            .args(["seed", &seed.to_string()])
            .args(conditions.flags())
            .stderr(Stdio::inherit())
            .output()?;
        let output = String::from_utf8_lossy(&ended.stdout);
        if ended.status.success() {
            clean += 1;
            for (times, what) in output.lines().skip(1).filter_map(|line| line.trim().split_once(' ')) {
                *counts.entry(what.into()).or_default() += times.parse::<u64>()?;
            }
            continue;
        }
        match output.is_empty() {
            true => println!("seed {seed} FAILED: {}\n{}", ended.status, replay(seed, conditions)),
            false => print!("{output}"),
        }
        failed.push(seed);
        if fail_fast {
            break;
        }
    }
    print_counts(&counts);
    println!("{clean} seeds clean, {} failed {failed:?}", failed.len());
    Ok(failed.is_empty())
}
