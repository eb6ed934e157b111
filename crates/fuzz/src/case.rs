//! A kernel with everything needed to launch it, and its text form.

use std::fmt;
use std::str::FromStr;

use fastrand::Rng;
use kernelc_ir::float::{self, Format};
use kernelc_ir::{Function, Scalar};
use serde::{Deserialize, Serialize};

#[derive(Clone)]
pub struct Case {
    pub function: Function,
    pub launch: Launch,
    pub arguments: Vec<Argument>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub grid: [u32; 3],
    pub warps: u32,
    pub stages: u32,
    /// The names of the GPU transformations to leave out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disabled: Vec<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Argument {
    Scalar(u64),
    Tensor(Tensor),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Tensor {
    pub elem: Scalar,
    pub len: usize,
    /// How many elements the first one is past a multiple of 16 bytes.
    pub misalignment: usize,
    /// The element that the argument points to, which may be outside.
    pub origin: i64,
    pub contents: Contents,
    pub seed: u64,
    /// Whether the kernel may give either zero where the interpreter gives one.
    pub any_zero: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Contents {
    /// Integers of at most this magnitude.
    Within(u32),
    /// These bits in every element.
    Only(u64),
    Ordinary,
    /// Many are extremes, subnormals, zeros, infinities or NaN.
    Awkward,
    /// Indices in runs of this length, which each go up by `step` from a different multiple of `pitch`.
    Runs {
        length: u32,
        step: u32,
        pitch: u32,
    },
}

impl Tensor {
    pub fn bytes(&self) -> Vec<u8> {
        let (mut rng, size) = (Rng::with_seed(self.seed), self.elem.bytes() as usize);
        if let Contents::Runs { length, step, pitch } = self.contents {
            let mut starts: Vec<u32> = (0..self.len.div_ceil(length as usize) as u32).map(|run| run * pitch).collect();
            rng.shuffle(&mut starts);
            let indices = starts.into_iter().flat_map(|start| (0..length).map(move |place| start + place * step));
            return indices
                .take(self.len)
                .flat_map(|index| u64::from(index).to_le_bytes().into_iter().take(size))
                .collect();
        }
        // Picking from a palette is far quicker than drawing each element.
        let palette: Vec<u64> = (0..self.len.min(256)).map(|_| self.contents.draw(self.elem, &mut rng)).collect();
        let mut picks: Vec<u8> = (0..self.len).map(|index| index as u8).collect();
        rng.fill(&mut picks[palette.len()..]);
        let mut bytes = vec![0; self.len * size + 8];
        for (index, &pick) in picks.iter().enumerate() {
            bytes[index * size..][..8].copy_from_slice(&palette[usize::from(pick)].to_le_bytes());
        }
        bytes.truncate(self.len * size);
        bytes
    }
}

impl Contents {
    /// The bits of one random element.
    pub fn draw(self, elem: Scalar, rng: &mut Rng) -> u64 {
        let bits = match self {
            Contents::Within(bound) => {
                let value = rng.i64(-i64::from(bound)..=bound.into());
                if elem.is_float() { float::encode(elem, value as f64) } else { value as u64 }
            }
            Contents::Only(bits) => bits,
            Contents::Runs { .. } => 0,
            Contents::Awkward if rng.bool() => {
                let sign = 1 << (elem.bits() - 1);
                let largest = if elem.is_float() { Format::of(elem).largest() } else { sign - 1 };
                let magnitude = [0, 0, 1, 2, largest.wrapping_sub(1), largest, largest + 1, sign - 1][rng.usize(..8)];
                magnitude | if rng.bool() { sign } else { 0 }
            }
            Contents::Awkward => rng.u64(..),
            Contents::Ordinary if elem.is_float() => {
                float::encode(elem, (rng.f64() - 0.5) * f64::from(1 << rng.u8(..9)))
            }
            Contents::Ordinary => (rng.i64(..) >> rng.u8(..64)) as u64,
        };
        bits & elem.mask()
    }
}

/// The launch and the arguments are comments, so that the whole is also an IR file.
impl fmt::Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "// launch {}", ron::to_string(&self.launch).map_err(|_| fmt::Error)?)?;
        for (index, argument) in self.arguments.iter().enumerate() {
            writeln!(out, "// %{index} {}", ron::to_string(argument).map_err(|_| fmt::Error)?)?;
        }
        write!(out, "{}", self.function)
    }
}

impl FromStr for Case {
    type Err = String;

    fn from_str(text: &str) -> Result<Case, String> {
        let after = |prefix| text.lines().filter_map(move |line| line.strip_prefix(prefix));
        let launch = ron::from_str(after("// launch ").next().ok_or("the case has no launch")?);
        let arguments = after("// %").map(|line| ron::from_str(line.trim_start_matches(char::is_numeric)));
        Ok(Case {
            function: kernelc_ir::parse(text).map_err(|error| error.to_string())?,
            launch: launch.map_err(|error| error.to_string())?,
            arguments: arguments.collect::<Result<_, _>>().map_err(|error| error.to_string())?,
        })
    }
}
