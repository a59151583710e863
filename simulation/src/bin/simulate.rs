//! Runs seeded simulations and load scenarios.
//!
//! `mad_turmoil` replaces this program's source of randomness and its clock. That also fixes the choices that
//! libraries make: the order in which tokio wakes tasks, Raft's election timers, QUIC's ids, and the order of
//! hash maps. It can be seeded only once, so a sweep runs each seed in a child process.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use clap::{Args, Parser, ValueEnum};
use countersign_simulation::faults::Fault;
use countersign_simulation::scenario::plan::PlanInputs;
use countersign_simulation::scenario::{Report, lag, sharding};
use countersign_simulation::scripted::Script;
use countersign_simulation::seed;
use rand::SeedableRng as _;

/// In real time. A seed that takes this long is stuck in a loop in which simulated time does not advance.
const WATCHDOG_TIMEOUT: Duration = Duration::from_secs(600);

/// The futures of a whole cluster are large in a debug build.
const STACK_SIZE: usize = 64 << 20;

/// Runs real nodes over a simulated network, clock and disk, and checks every history
#[derive(Parser)]
enum Cli {
    /// Runs one seed
    Seed {
        seed: u64,
        /// Prints the whole history
        #[arg(long, short)]
        verbose: bool,
        #[command(flatten)]
        options: RunOptions,
    },
    /// Runs the seeds from FIRST to LAST, and counts what happened in them
    Sweep {
        first: u64,
        last: u64,
        /// Stops at the first seed that fails
        #[arg(long)]
        fail_fast: bool,
        #[command(flatten)]
        options: RunOptions,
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
        plan: PlanInputs,
    },
}

#[derive(Args)]
struct RunOptions {
    /// Only these faults
    #[arg(long, value_delimiter = ',')]
    faults: Vec<Fault>,
    /// Follows a fixed script instead of a random workload with random faults
    #[arg(long, conflicts_with = "faults")]
    script: Option<Script>,
    /// Plants a bug, to see that a check fails. docs/simulation.md lists them
    #[cfg(debug_assertions)]
    #[arg(long)]
    plant: Option<countersign_core::base::planted::Bug>,
}

impl RunOptions {
    /// The command-line arguments that run `seed` with these options.
    fn seed_arguments(&self, seed: u64) -> Vec<String> {
        let mut arguments = vec!["seed".to_owned(), seed.to_string()];
        if !self.faults.is_empty() {
            let names: Vec<_> = self.faults.iter().map(value_name).collect();
            arguments.push(format!("--faults={}", names.join(",")));
        }
        if let Some(script) = &self.script {
            arguments.push(format!("--script={}", value_name(script)));
        }
        #[cfg(debug_assertions)]
        if let Some(bug) = self.plant {
            arguments.push(format!("--plant={bug}"));
        }
        arguments
    }

    fn replay_hint(&self, seed: u64) -> String {
        let profile = if cfg!(debug_assertions) { "" } else { " --release" };
        let arguments = self.seed_arguments(seed).join(" ");
        format!(
            "replay: cargo run{profile} -p countersign-simulation --bin simulate -- {arguments} --verbose"
        )
    }
}

fn value_name(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("no variant is hidden from the command line").get_name().to_owned()
}

fn main() -> Result<ExitCode> {
    match Cli::parse() {
        Cli::Seed { seed, verbose, options } => run_seed(seed, verbose, &options),
        Cli::Sweep { first, last, fail_fast, options } => sweep(first..=last, fail_fast, &options),
        Cli::Lag { plot } => run_scenario(lag::report, plot),
        Cli::Sharding { plot, plan } => run_scenario(|| sharding::report(&plan), plot),
    }
}

/// Seeds the process, and runs `simulation` on a new thread. This thread's hash maps already have random keys.
fn with_seed<T: Send>(seed: u64, simulation: impl FnOnce() -> T + Send) -> Result<T> {
    mad_turmoil::rand::set_rng(rand::rngs::StdRng::seed_from_u64(seed));
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, simulation)?;
        thread.join().map_err(|_| anyhow!("the simulation itself panicked"))
    })
}

fn run_scenario(scenario: impl FnOnce() -> Result<Report> + Send, plot: Option<PathBuf>) -> Result<ExitCode> {
    let report = with_seed(0, scenario)??;
    print!("{}", report.markdown);
    if let Some(path) = plot {
        std::fs::write(&path, report.svg).with_context(|| format!("{} cannot be written", path.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn run_seed(seed: u64, verbose: bool, options: &RunOptions) -> Result<ExitCode> {
    #[cfg(debug_assertions)]
    if let Some(bug) = options.plant {
        bug.plant();
    }
    start_watchdog(format!("seed {seed} does not end\n{}", options.replay_hint(seed)));

    let report = with_seed(seed, || match options.script {
        Some(script) => script.run(verbose),
        None => seed::run(&options.faults, verbose),
    })?;

    let verdict = if report.violations.is_empty() { "is clean" } else { "FAILED" };
    println!(
        "seed {seed} {verdict}: nodes {}, shards {}, history {}",
        report.layout.nodes, report.layout.shards, report.transcript_hash
    );
    if report.violations.is_empty() {
        print_counts(&report.counts);
        return Ok(ExitCode::SUCCESS);
    }

    for violation in &report.violations {
        println!("  {violation}");
    }
    println!("{}", options.replay_hint(seed));
    Ok(ExitCode::FAILURE)
}

fn start_watchdog(message: String) {
    std::thread::spawn(move || {
        std::thread::sleep(WATCHDOG_TIMEOUT);
        eprintln!("{message}");
        std::process::exit(2);
    });
}

fn sweep(seeds: RangeInclusive<u64>, fail_fast: bool, options: &RunOptions) -> Result<ExitCode> {
    ensure!(
        !seeds.is_empty(),
        "there is no seed from {} to {}: give the lower first",
        seeds.start(),
        seeds.end()
    );

    let mut counts = BTreeMap::new();
    let mut clean_seeds = 0;
    let mut failed_seeds = Vec::new();
    for seed in seeds {
        let mut command = Command::new(std::env::current_exe()?);
        let output = command.args(options.seed_arguments(seed)).stderr(Stdio::inherit()).output()?;
        let stdout = String::from_utf8_lossy(&output.stdout);

        if output.status.success() {
            clean_seeds += 1;
            add_printed_counts(&mut counts, &stdout)?;
            continue;
        }

        // A child that crashed or hung has printed no report.
        if stdout.is_empty() {
            println!("seed {seed} FAILED: {}\n{}", output.status, options.replay_hint(seed));
        }
        print!("{stdout}");
        failed_seeds.push(seed);
        if fail_fast {
            break;
        }
    }

    print_counts(&counts);
    println!("{clean_seeds} seeds clean, {} failed {failed_seeds:?}", failed_seeds.len());
    Ok(if failed_seeds.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print_counts(counts: &BTreeMap<String, u64>) {
    for (event, &count) in counts {
        if count > 0 {
            println!("{count:9} {event}");
        }
    }
}

/// Parses the output of a clean seed, which is one line of verdict and then that of [`print_counts`].
fn add_printed_counts(totals: &mut BTreeMap<String, u64>, output: &str) -> Result<()> {
    for line in output.lines().skip(1) {
        if let Some((count, event)) = line.trim().split_once(' ') {
            *totals.entry(event.into()).or_default() += count.parse::<u64>()?;
        }
    }
    Ok(())
}
