//! Which back ends each case runs on.

use std::fmt;
use std::str::FromStr;

use fastrand::Rng;

use crate::check::Backend;

pub struct Rota {
    text: String,
    /// Back ends of which a case takes one, and the number of cases in which that happens once.
    groups: Vec<(Vec<Backend>, u32)>,
}

impl Rota {
    pub fn all(&self) -> impl Iterator<Item = Backend> {
        self.groups.iter().flat_map(|(backends, _)| backends).copied()
    }

    pub fn of(&self, seed: u64) -> impl Iterator<Item = Backend> {
        // The generator draws from the seed itself, and the choice must not go with any of its own.
        let mut rng = Rng::with_seed(!seed);
        let choose = move |(backends, period): &(Vec<Backend>, u32)| {
            (rng.u32(..period) == 0).then(|| backends[rng.usize(..backends.len())])
        };
        self.groups.iter().filter_map(choose)
    }
}

impl FromStr for Rota {
    type Err = String;

    fn from_str(text: &str) -> Result<Rota, String> {
        let group = |group: &str| {
            let (names, period) = group.split_once(':').unwrap_or((group, "1"));
            let backends = names.split('/').map(|name| ron::from_str(name).map_err(|error| error.to_string()));
            let period =
                period.parse().ok().filter(|&period| period > 0).ok_or(format!("{period:?} is not a count"))?;
            Ok((backends.collect::<Result<_, String>>()?, period))
        };
        Ok(Rota { text: text.into(), groups: text.split(',').map(group).collect::<Result<_, String>>()? })
    }
}

impl fmt::Display for Rota {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}
