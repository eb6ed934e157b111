//! Prints a function. Values and locations are numbered in order of appearance, so equal functions print alike.

use std::fmt::{self, Write};

use cranelift_entity::SecondaryMap;

use super::VERSION;
use super::words::{constant_word, op_word, to_ron};
use crate::launch::LaunchNeeds;
use crate::{Block, Function, Loc, Op, OpKind, Stage, Value};

impl fmt::Display for Function {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "version {VERSION}")?;
        let locations = if out.alternate() { print_locations(self, out)? } else { SecondaryMap::new() };
        Printer { function: self, out, numbers: SecondaryMap::new(), defined: 0, locations }.kernel()
    }
}

/// Prints the locations in use, callers first, and returns their numbers. The unknown location keeps 0.
fn print_locations(function: &Function, out: &mut impl Write) -> Result<SecondaryMap<Loc, u32>, fmt::Error> {
    let mut numbers = SecondaryMap::new();
    let mut count = 0;
    for op in function.ops_within(function.body) {
        let chain = std::iter::successors(Some(function[op].loc), |&loc| function[loc].caller);
        let new: Vec<Loc> = chain.take_while(|&loc| loc != Loc::UNKNOWN && numbers[loc] == 0).collect();
        for &loc in new.iter().rev() {
            count += 1;
            numbers[loc] = count;
            let place = &function[loc];
            let (file, name) = (to_ron(&&*place.file), to_ron(&&*place.function));
            write!(out, "@{count} = {file} {}:{} in {name}", place.line, place.column)?;
            if let Some(caller) = place.caller {
                write!(out, " from @{}", numbers[caller])?;
            }
            writeln!(out)?;
        }
    }
    Ok(numbers)
}

struct Printer<'a, W> {
    function: &'a Function,
    out: &'a mut W,
    numbers: SecondaryMap<Value, Option<u32>>,
    defined: u32,
    locations: SecondaryMap<Loc, u32>,
}

impl<W: Write> Printer<'_, W> {
    fn kernel(&mut self) -> fmt::Result {
        let function = self.function;
        write!(self.out, "kernel {} {}", to_ron(&function.name), function.stage.name())?;
        if let Stage::Thread { threads } = function.stage {
            write!(self.out, " {threads}")?;
        }
        if function.scratch_bytes != 0 {
            write!(self.out, " scratch {}", function.scratch_bytes)?;
        }
        self.out.write_str(" (")?;
        self.list(function.params.iter().zip(function.param_values()), |this, (param, &value)| {
            this.define(value)?;
            write!(this.out, " {}: {}", to_ron(&&*param.name), function.ty(value))?;
            if param.divisor == 1 { Ok(()) } else { write!(this.out, " divisor {}", param.divisor) }
        })?;
        self.out.write_str(")")?;
        if function.needs != LaunchNeeds::default() {
            write!(self.out, "\nneeds {}", to_ron(&function.needs))?;
        }
        self.out.write_str(" {\n")?;
        self.contents(function.body, 1)?;
        self.out.write_str("}\n")
    }

    fn contents(&mut self, block: Block, depth: usize) -> fmt::Result {
        let data = &self.function[block];
        for &op in &data.ops {
            self.indent(depth)?;
            self.op(op, depth)?;
        }
        if !data.yields.is_empty() {
            self.indent(depth)?;
            self.out.write_str("yield ")?;
            self.list(&data.yields, |this, &value| this.mention(value))?;
            self.out.write_str("\n")?;
        }
        Ok(())
    }

    fn op(&mut self, op: Op, depth: usize) -> fmt::Result {
        let function = self.function;
        let data = &function[op];
        self.list(&data.results, |this, &result| this.define(result))?;
        self.out.write_str(if data.results.is_empty() { "" } else { " = " })?;
        match (&data.kind, &data.results[..]) {
            (&OpKind::Const(bits), &[result]) => {
                write!(self.out, "const {}", constant_word(function.elem(result), bits))?
            }
            (kind, _) => self.out.write_str(&op_word(kind))?,
        }
        self.out.write_str(if data.operands.is_empty() { "" } else { " " })?;
        self.list(&data.operands, |this, &operand| this.mention(operand))?;
        self.out.write_str(if data.results.is_empty() { "" } else { " : " })?;
        self.list(&data.results, |this, &result| write!(this.out, "{}", function.ty(result)))?;
        if self.locations[data.loc] != 0 {
            write!(self.out, " @{}", self.locations[data.loc])?;
        }
        for &region in &data.regions {
            self.region(region, depth)?;
        }
        self.out.write_str("\n")
    }

    fn region(&mut self, block: Block, depth: usize) -> fmt::Result {
        let function = self.function;
        self.out.write_str(" {")?;
        if !function[block].params.is_empty() {
            self.out.write_str(" (")?;
            self.list(&function[block].params, |this, &param| {
                this.define(param)?;
                write!(this.out, ": {}", function.ty(param))
            })?;
            self.out.write_str(")")?;
        }
        self.out.write_str("\n")?;
        self.contents(block, depth + 1)?;
        self.indent(depth)?;
        self.out.write_str("}")
    }

    fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut print: impl FnMut(&mut Self, T) -> fmt::Result,
    ) -> fmt::Result {
        for (index, item) in items.into_iter().enumerate() {
            self.out.write_str(if index == 0 { "" } else { ", " })?;
            print(self, item)?;
        }
        Ok(())
    }

    fn indent(&mut self, depth: usize) -> fmt::Result {
        write!(self.out, "{:1$}", "", 2 * depth)
    }

    fn define(&mut self, value: Value) -> fmt::Result {
        self.numbers[value] = Some(self.defined);
        self.defined += 1;
        self.mention(value)
    }

    /// A broken function prints too, since that is when one wants to see it.
    fn mention(&mut self, value: Value) -> fmt::Result {
        match self.numbers[value] {
            Some(number) => write!(self.out, "%{number}"),
            None => self.out.write_str("%undefined"),
        }
    }
}
