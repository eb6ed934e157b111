//! A differential fuzzer: random, well-defined kernels must leave the same memory on every back end as in the
//! interpreter. A case that does not is shrunk and saved.

mod case;
mod census;
mod check;
mod emulated;
mod generate;
mod memory;
mod rota;
mod shrink;
mod worker;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use check::{Backend, Failure, Verdict};
use generate::Mix;
use lexopt::prelude::*;
use rota::Rota;
use worker::Worker;

const USAGE: &str = "\
usage: kernelc-fuzz [OPTIONS] [CASE...]

Runs the saved cases, or else random ones.

  --seed N          the first case's seed (default 0); the next is N + 1
  --count N         how many cases to run (default 1000)
  --seconds N       start no case after this long
  --failures N      stop after this many different failures (default 5)
  --jobs N          how many cases to run at once (default 1)
  --backends LIST   of optimized, checked, cpu, sm_80, sm_90, ptx_80, ptx_90, mlir, cuda, cuda_sm_80
                    and, under qemu, sse2, avx2, neon, neoverse
                    A/B runs each case on one of the two, and A:N runs one case in N
                    (default: cpu,sm_80/sm_90,checked:8, and cuda/cuda_sm_80 where there is a GPU)
  --out DIRECTORY   where failing cases go (default: here)
  --packages DIRECTORY   a site-packages with NVIDIA's wheels, for ptxas
  --large           no preference for small kernels
  --matmuls         only kernels that are mostly loops over dots
  --rows            only kernels that work on long rows
  --census          only count the cases that have each feature, and those that each GPU transformation changes
  --print           only print the cases";

/// A run that takes this long is worth a look, though it is no failure.
const SLOW: Duration = Duration::from_secs(10);
const SHRINKING_TIME: Duration = Duration::from_secs(60);

struct Settings {
    seed: u64,
    count: u64,
    time: Duration,
    failures: usize,
    jobs: usize,
    mix: Mix,
    backends: Rota,
    out: PathBuf,
    saved: Vec<PathBuf>,
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let (time, out) = (Duration::MAX, ".".into());
    let backends = "cpu,sm_80/sm_90,checked:8";
    let mut settings = Settings {
        seed: 0,
        count: 1000,
        time,
        failures: 5,
        jobs: 1,
        mix: Mix::Quick,
        backends: backends.parse()?,
        out,
        saved: vec![],
    };
    let (mut serves, mut prints, mut counts, mut chosen) = (false, false, false, false);
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Long("seed") => settings.seed = parser.value()?.parse()?,
            Long("count") => settings.count = parser.value()?.parse()?,
            Long("seconds") => settings.time = Duration::from_secs(parser.value()?.parse()?),
            Long("failures") => settings.failures = parser.value()?.parse()?,
            Long("jobs") => settings.jobs = parser.value()?.parse()?,
            Long("backends") => (settings.backends, chosen) = (parser.value()?.parse()?, true),
            Long("out") => settings.out = parser.value()?.into(),
            Long("packages") => kernelc::add_package_directories([std::path::absolute(parser.value()?)?]),
            Long("large") => settings.mix = Mix::Large,
            Long("rows") => settings.mix = Mix::Rows,
            Long("matmuls") => settings.mix = Mix::Matmuls,
            Long("print") => prints = true,
            Long("census") => counts = true,
            Long("worker") => serves = true,
            Value(path) => settings.saved.push(path.into()),
            _ => {
                eprintln!("{USAGE}");
                return Ok(ExitCode::FAILURE);
            }
        }
    }
    if serves {
        return Ok(worker::serve().map(|()| ExitCode::SUCCESS)?);
    }
    let cases = (settings.seed..).take(settings.count as usize).map(|seed| generate::generate(seed, settings.mix));
    if prints {
        cases.for_each(|case| println!("{case}"));
        return Ok(ExitCode::SUCCESS);
    }
    if counts {
        census::count(cases)?.into_iter().for_each(|(feature, count)| println!("{count:6} {feature}"));
        return Ok(ExitCode::SUCCESS);
    }
    if !chosen && kernelc::cuda::device(0).is_ok() {
        settings.backends = format!("{backends},cuda/cuda_sm_80").parse()?;
    }
    let passed = if settings.saved.is_empty() { fuzz(&settings)? } else { replay(&settings)? };
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn replay(settings: &Settings) -> io::Result<bool> {
    let (mut worker, mut passed) = (Worker::default(), true);
    for path in &settings.saved {
        let text = fs::read_to_string(path)?;
        for backend in settings.backends.all() {
            let verdict = worker.check(&text, backend)?;
            if !matches!(verdict, Verdict::Agrees | Verdict::DoesNotFit) {
                println!("{} on {backend:?}: {verdict:?}", path.display());
                passed = false;
            }
        }
    }
    Ok(passed)
}

/// What the jobs share.
struct Campaign<'a> {
    settings: &'a Settings,
    start: Instant,
    started: AtomicU64,
    finished: AtomicU64,
    unfit: AtomicU64,
    /// The outline of each failure so far.
    failures: Mutex<Vec<String>>,
}

fn fuzz(settings: &Settings) -> io::Result<bool> {
    let [started, finished, unfit] = Default::default();
    let campaign = Campaign { settings, start: Instant::now(), started, finished, unfit, failures: Mutex::default() };
    thread::scope(|scope| {
        let jobs: Vec<_> = (0..settings.jobs).map(|_| scope.spawn(|| campaign.work())).collect();
        jobs.into_iter().try_for_each(|job| job.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })?;
    let (failures, seconds) = (campaign.failures().len(), campaign.start.elapsed().as_secs());
    let (finished, unfit) = (campaign.finished.into_inner(), campaign.unfit.into_inner());
    println!("{finished} cases on {} in {seconds} s: {failures} failures; {unfit} runs did not fit", settings.backends);
    Ok(failures == 0)
}

impl Campaign<'_> {
    fn failures(&self) -> std::sync::MutexGuard<'_, Vec<String>> {
        self.failures.lock().expect("no job panics while it holds the list")
    }

    fn work(&self) -> io::Result<()> {
        let (settings, mut worker) = (self.settings, Worker::default());
        while self.start.elapsed() < settings.time && self.failures().len() < settings.failures {
            let number = self.started.fetch_add(1, Relaxed);
            if number >= settings.count {
                break;
            }
            let seed = settings.seed + number;
            let case = generate::generate(seed, settings.mix);
            let text = case.to_string();
            for backend in settings.backends.of(seed) {
                let start = Instant::now();
                let verdict = worker.check(&text, backend)?;
                if start.elapsed() > SLOW {
                    println!("seed {seed} took {} s on {backend:?}", start.elapsed().as_secs());
                }
                match verdict {
                    Verdict::Agrees => continue,
                    Verdict::DoesNotFit => {
                        self.unfit.fetch_add(1, Relaxed);
                        continue;
                    }
                    Verdict::IllDefined(message) => {
                        println!("seed {seed} is ill defined, which is the fuzzer's fault: {message}");
                        self.failures().push(message);
                    }
                    Verdict::Fails(failure, message) => {
                        self.report(seed, case, backend, (failure, message), &mut worker)?
                    }
                }
                break;
            }
            self.finished.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    fn report(
        &self,
        seed: u64,
        case: case::Case,
        backend: Backend,
        (failure, mut message): (Failure, String),
        worker: &mut Worker,
    ) -> io::Result<()> {
        // Wrong results may have many causes, but errors that read alike rarely do.
        let outline = |message: &str| match failure {
            Failure::Mismatch => seed.to_string(),
            _ => message.chars().filter(|c| !c.is_numeric()).take(40).collect(),
        };
        let wanted = outline(&message);
        if self.failures().contains(&wanted) {
            println!("seed {seed} on {backend:?}, again: {message}");
            return Ok(());
        }
        self.failures().push(wanted.clone());
        println!("seed {seed} on {backend:?}: {message}");
        let start = Instant::now();
        let smallest = shrink::shrink(case, |smaller| {
            match (start.elapsed() < SHRINKING_TIME).then(|| worker.check(&smaller.to_string(), backend)) {
                Some(Ok(Verdict::Fails(kind, text))) if kind == failure && outline(&text) == wanted => {
                    message = text;
                    true
                }
                _ => false,
            }
        });
        let (path, ops) =
            (self.settings.out.join(format!("{seed}.ir")), smallest.function.ops_within(smallest.function.body));
        let summary = format!("{backend:?}: {failure:?}: {}", message.replace('\n', " "));
        fs::create_dir_all(&self.settings.out)?;
        fs::write(&path, format!("// {summary}\n{smallest}"))?;
        println!("{} ({} ops) on {summary}", path.display(), ops.len());
        Ok(())
    }
}
