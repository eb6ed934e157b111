//! Reads the text form. An op ends with its line, values may have any names, and `//` starts a comment.

use rustc_hash::FxHashMap;

use super::VERSION;
use super::words::{constant_from_word, from_ron, op_from_word};
use crate::{Block, Builder, Diagnostic, Function, Loc, Location, MAX_NESTING, OpKind, Param, Scalar, Shape, Stage};
use crate::{Type, Value, Values, check_op, check_type, verify};

/// Reads and verifies a function. An error's location is a place in `text`, in the file `<ir>`.
pub fn parse(text: &str) -> Result<Function, Diagnostic> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut parser = Parser {
        text,
        rest: text,
        builder: Builder::new("", Stage::Tile),
        values: FxHashMap::default(),
        locations: FxHashMap::default(),
        kinds: FxHashMap::default(),
    };
    parser.kernel().map_err(|message| parser.located(message))
}

type Parsed<T = ()> = Result<T, String>;

struct Parser<'t> {
    text: &'t str,
    rest: &'t str,
    builder: Builder,
    values: FxHashMap<&'t str, Value>,
    locations: FxHashMap<u32, Loc>,
    kinds: FxHashMap<&'t str, OpKind>,
}

/// An op's line, up to its regions.
struct Head<'t> {
    names: Vec<&'t str>,
    kind: OpKind,
    operands: Values,
    types: Vec<Type>,
    loc: Loc,
}

impl<'t> Parser<'t> {
    fn kernel(&mut self) -> Parsed<Function> {
        self.skip_lines();
        self.expect("version")?;
        let version = self.number()?;
        if version != VERSION {
            return Err(format!("this is version {version} of the text form, and only version {VERSION} can be read"));
        }
        // Locations belong to the builder, which cannot be made until the stage is known.
        let mut places = Vec::new();
        while self.skip_lines().eat("@") {
            places.push(self.place()?);
        }
        self.expect("kernel")?;
        let name = self.string()?;
        let stage = match self.word() {
            "tile" => Stage::Tile,
            "thread" => Stage::Thread { threads: self.number()? },
            "loop" => Stage::Loop,
            other => return Err(format!("the stage must be `tile`, `thread` or `loop`, not `{other}`")),
        };
        let mut header = Builder::new(&name, stage);
        for (number, mut place, caller) in places {
            place.caller = caller.map(|caller| self.location(caller)).transpose()?;
            self.locations.insert(number, header.intern(place));
        }
        let mut header = header.finish();
        header.scratch_bytes = if self.eat("scratch") { self.number()? } else { 0 };
        let params = self.params()?;
        if self.skip_lines().eat("needs") {
            header.needs = from_ron(self.skip_spaces().group()?)?;
        }
        self.builder = Builder::like(&header, stage);
        for (name, param, elem) in params {
            let value = self.builder.param(param, elem);
            self.values.insert(name, value);
        }
        self.expect("{")?;
        if !self.contents(0)?.is_empty() {
            return Err("a kernel's body yields nothing".into());
        }
        if !self.skip_lines().rest.is_empty() {
            return Err(self.unexpected("the end of the text"));
        }
        let function = std::mem::replace(&mut self.builder, Builder::new("", stage)).finish();
        verify(&function).map_err(|error| error.message)?;
        Ok(function)
    }

    /// An entry of the location table: its number, the place, and its caller's number.
    fn place(&mut self) -> Parsed<(u32, Location, Option<u32>)> {
        let number = self.number()?;
        let file = self.expect("=")?.string()?.into();
        let (line, column) = (self.number()?, self.expect(":")?.number()?);
        let function = self.expect("in")?.string()?.into();
        let caller = if self.eat("from") { Some(self.expect("@")?.number()?) } else { None };
        Ok((number, Location { file, function, line, column, caller: None }, caller))
    }

    fn location(&self, number: u32) -> Parsed<Loc> {
        let unknown = (number == 0).then_some(Loc::UNKNOWN);
        unknown.or(self.locations.get(&number).copied()).ok_or_else(|| format!("@{number} is not defined"))
    }

    fn params(&mut self) -> Parsed<Vec<(&'t str, Param, Scalar)>> {
        let params = self.expect("(")?.skip_lines().list("%", |this| {
            let value = this.name()?;
            let name = if this.peek("\"") { this.string()?.into() } else { value.into() };
            let elem = this.expect(":")?.scalar()?;
            let divisor = if this.eat("divisor") { this.number()? } else { 1 };
            Ok((value, Param { name, divisor }, elem))
        })?;
        self.skip_lines().expect(")")?;
        Ok(params)
    }

    /// Reads ops up to and including the closing brace, and returns the yields.
    fn contents(&mut self, depth: usize) -> Parsed<Values> {
        loop {
            if self.skip_lines().eat("}") {
                return Ok(Values::new());
            }
            if self.eat("yield") {
                let yields = self.operands()?;
                self.skip_lines().expect("}")?;
                return Ok(yields);
            }
            let start = self.rest;
            let head = self.head()?;
            let mut regions = Vec::new();
            while self.eat("{") {
                regions.push(self.region(head.kind != OpKind::If, depth + 1)?);
            }
            self.append(head, &regions).inspect_err(|_| self.rest = start)?;
            if !(self.peek("\n") || self.peek("}")) {
                return Err(self.unexpected("the end of the line"));
            }
        }
    }

    fn head(&mut self) -> Parsed<Head<'t>> {
        let names = self.list("%", Self::name)?;
        if !names.is_empty() {
            self.expect("=")?;
        }
        let start = self.skip_spaces().rest;
        let literal = if self.word() == "const" { Some(self.word()) } else { None };
        if self.rest.starts_with('(') {
            self.group()?;
        }
        let word = &start[..start.len() - self.rest.len()];
        let operands = self.operands()?;
        let types = if self.eat(":") { self.list("", Self::ty)? } else { Vec::new() };
        if types.len() != names.len() {
            return Err(format!("the op has {} results and {} types", names.len(), types.len()));
        }
        let kind = match (literal, types.first(), self.kinds.get(word)) {
            (Some(literal), Some(ty), _) => constant_from_word(ty.elem, literal)
                .map(OpKind::Const)
                .ok_or_else(|| format!("`{literal}` is not a constant of type {}", ty.elem)),
            (.., Some(kind)) => Ok(kind.clone()),
            _ => op_from_word(word).inspect(|kind| drop(self.kinds.insert(word, kind.clone()))),
        };
        let kind = kind.inspect_err(|_| self.rest = start)?;
        let loc = if self.eat("@") { self.number().and_then(|number| self.location(number))? } else { Loc::UNKNOWN };
        Ok(Head { names, kind, operands, types, loc })
    }

    fn append(&mut self, head: Head<'t>, regions: &[Block]) -> Parsed {
        check_op(&self.builder, &head.kind, &head.operands, &head.types, regions)?;
        self.builder.set_loc(head.loc);
        let results = self.builder.verbatim(head.kind, &head.operands, &head.types, regions);
        head.names.into_iter().zip(results).try_for_each(|(name, value)| self.define(name, value))
    }

    fn region(&mut self, repeats: bool, depth: usize) -> Parsed<Block> {
        if depth > MAX_NESTING {
            return Err(format!("loops and branches nest at most {MAX_NESTING} deep"));
        }
        self.builder.open_region(&[], repeats);
        if self.eat("(") {
            self.list("%", |this| {
                let (name, ty) = (this.name()?, this.expect(":")?.ty()?);
                let value = this.builder.region_param(ty);
                this.define(name, value)
            })?;
            self.expect(")")?;
        }
        let yields = self.contents(depth)?;
        Ok(self.builder.close_region(&yields))
    }

    fn define(&mut self, name: &'t str, value: Value) -> Parsed {
        match self.values.insert(name, value) {
            Some(earlier) if self.builder.in_scope(earlier) => Err(format!("%{name} is defined twice")),
            _ => Ok(()),
        }
    }

    fn operands(&mut self) -> Parsed<Values> {
        let operand = |this: &mut Self| {
            let name = this.name()?;
            let value = this.values.get(name).copied().filter(|&value| this.builder.in_scope(value));
            value.ok_or_else(|| format!("%{name} is not defined here"))
        };
        self.list("%", operand).map(Values::from_vec)
    }

    fn scalar(&mut self) -> Parsed<Scalar> {
        let name = self.word();
        Scalar::from_name(name).ok_or_else(|| format!("`{name}` is not a type"))
    }

    fn ty(&mut self) -> Parsed<Type> {
        let mut ty = Type::from(self.scalar()?);
        if self.eat("[") {
            ty.shape = Shape::try_from(self.list("", Self::number)?)?;
            self.expect("]")?;
        }
        check_type(self.builder.stage, ty)?;
        Ok(ty)
    }

    /// Items between commas, or none unless the text goes on with `opening`.
    fn list<T>(&mut self, opening: &str, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        if self.peek(opening) {
            items.push(item(self)?);
            while self.eat(",") {
                items.push(item(self.skip_lines())?);
            }
        }
        Ok(items)
    }

    fn name(&mut self) -> Parsed<&'t str> {
        let name = self.expect("%")?.word();
        if name.is_empty() { Err(self.unexpected("a value's name")) } else { Ok(name) }
    }

    fn number(&mut self) -> Parsed<u32> {
        let start = self.skip_spaces().rest;
        self.word().parse().map_err(|_| {
            self.rest = start;
            self.unexpected("a number")
        })
    }

    fn string(&mut self) -> Parsed<String> {
        if self.peek("\"") { from_ron(self.group()?) } else { Err(self.unexpected("a string")) }
    }

    fn word(&mut self) -> &'t str {
        let rest = self.skip_spaces().rest;
        self.take(rest.find(|c: char| !(c.is_alphanumeric() || "_.+-".contains(c))).unwrap_or(rest.len()))
    }

    /// A string, or parentheses and all that they hold.
    fn group(&mut self) -> Parsed<&'t str> {
        let (mut depth, mut quoted, mut escaped) = (0, false, false);
        for (index, c) in self.rest.char_indices() {
            match c {
                _ if escaped => escaped = false,
                '\\' => escaped = quoted,
                '"' => quoted = !quoted,
                '(' if !quoted => depth += 1,
                ')' if !quoted => depth -= 1,
                _ => {}
            }
            if depth <= 0 && !quoted {
                return Ok(self.take(index + c.len_utf8()));
            }
        }
        Err("this parenthesis or string is never closed".into())
    }

    fn take(&mut self, bytes: usize) -> &'t str {
        let taken;
        (taken, self.rest) = self.rest.split_at(bytes);
        taken
    }

    /// Skips spaces and a comment, up to the end of the line.
    fn skip_spaces(&mut self) -> &mut Self {
        self.rest = self.rest.trim_start_matches([' ', '\t', '\r']);
        if self.rest.starts_with("//") {
            self.take(self.rest.find('\n').unwrap_or(self.rest.len()));
        }
        self
    }

    fn skip_lines(&mut self) -> &mut Self {
        while self.eat("\n") {}
        self
    }

    fn peek(&mut self, token: &str) -> bool {
        self.skip_spaces().rest.starts_with(token)
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.peek(token);
        self.take(if found { token.len() } else { 0 });
        found
    }

    fn expect(&mut self, token: &str) -> Parsed<&mut Self> {
        if self.eat(token) { Ok(self) } else { Err(self.unexpected(&format!("`{token}`"))) }
    }

    fn unexpected(&self, wanted: &str) -> String {
        let found: String = self.rest.chars().take_while(|c| !c.is_whitespace()).take(20).collect();
        if found.is_empty() { format!("expected {wanted}") } else { format!("expected {wanted}, not `{found}`") }
    }

    fn located(&self, message: String) -> Diagnostic {
        let read = &self.text[..self.text.len() - self.rest.len()];
        let line = read.matches('\n').count() as u32 + 1;
        let column = read.chars().rev().take_while(|&c| c != '\n').count() as u32;
        Diagnostic { message, trace: vec![Location { file: "<ir>".into(), line, column, ..Location::default() }] }
    }
}
