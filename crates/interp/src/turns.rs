//! The order in which programs run. Each runs to its end, unless it seems to wait for another: then it is set aside.

use kernelc_ir::{Diagnostic, Loc};

use crate::{Launch, report};

/// The rounds of `while` loops after which a machine looks whether its program is waiting.
pub const PATIENCE: usize = 64;
/// As many programs as a CPU launch has threads for, and more than any GPU runs at once.
const MOST_WAITING: usize = 8192;

/// A program that has been set aside.
pub struct Waiting<S> {
    pub state: S,
    /// Its loop, if the turn left both the program and memory as they were.
    pub stuck_at: Option<Loc>,
}

/// `turn` starts a program, or resumes it from its state, and runs it until it ends or waits.
pub fn take<S>(
    launch: Launch,
    mut programs: impl Iterator<Item = [u32; 3]>,
    mut turn: impl FnMut([u32; 3], Option<S>) -> Result<Option<Waiting<S>>, Diagnostic>,
) -> Result<(), Diagnostic> {
    let mut waiting: Vec<([u32; 3], Waiting<S>)> = Vec::new();
    loop {
        // Doubling keeps the number of turns before a barrier linear in the grid.
        let (before, mut started) = (waiting.len(), false);
        while waiting.len() < (2 * before).clamp(1, MOST_WAITING)
            && let Some(program) = programs.next()
        {
            started = true;
            waiting.extend(turn(program, None)?.map(|aside| (program, aside)));
        }
        if waiting.is_empty() {
            return Ok(());
        }
        // Each round goes the other way, so that a chain of waits in either direction ends within two.
        let mut stuck = !started;
        for (program, aside) in std::mem::take(&mut waiting).into_iter().rev() {
            let aside = turn(program, Some(aside.state))?;
            stuck &= aside.as_ref().is_some_and(|aside| aside.stuck_at.is_some());
            waiting.extend(aside.map(|aside| (program, aside)));
        }
        if stuck {
            return Err(deadlock(launch, &waiting, programs.next().is_some()));
        }
    }
}

fn deadlock<S>(launch: Launch, waiting: &[([u32; 3], Waiting<S>)], has_more: bool) -> Diagnostic {
    let (program, first) = waiting.iter().min_by_key(|([x, y, z], _)| [z, y, x]).expect("one is stuck");
    let others = match waiting.len() {
        count if has_more => format!("no more than {count} programs can wait at once"),
        1 => "no other program is left".into(),
        count => format!("all {count} programs that are left wait"),
    };
    let message = format!("deadlock: this loop never ends in {}, and {others}", report::program_name(*program));
    launch.executable.function.diagnostic(first.stuck_at.unwrap_or(Loc::UNKNOWN), message)
}
