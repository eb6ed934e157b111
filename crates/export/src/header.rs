//! A bundle's C header: its constants, and typed functions over the runtime's.

use kernelc_runtime::call::{Param, Role, Term};

use crate::Contents;

/// Keywords and common macros of C and C++, and names that the functions use themselves.
const RESERVED: &str = "I NULL EOF alignas alignof and asm auto bitand bitor bool break bundle bytes case catch char class \
    compl complex concept const consteval constexpr constinit continue decltype default delete do double else enum errno \
    explicit export extern false float for friend goto grid_x grid_y grid_z if inline int linux long memcpy mutable \
    namespace new noexcept not nullptr operator or private protected public queue register requires restrict return \
    short signed sizeof static stderr stdin stdout struct switch template this throw true try typedef typeid typename \
    typeof union unix unsigned using virtual void volatile while xor";

/// Whether a file is a bundle's header, however it has been formatted since, or holds nothing to lose.
pub fn is_header(text: &str) -> bool {
    text.contains("_KCB_H") || text.trim().is_empty()
}

/// `name` with only what an identifier may hold.
fn identifier(name: &str) -> String {
    let plain: String = name.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' }).collect();
    if plain.starts_with(|first: char| first.is_ascii_alphabetic()) { plain } else { format!("k{plain}") }
}

/// A different identifier for each name, none of them reserved.
fn identifiers<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut chosen: Vec<String> = Vec::new();
    for mut name in names.map(|name| identifier(name)) {
        name += if name.starts_with("kernelc_") || name.ends_with("_t") { "_" } else { "" };
        while chosen.contains(&name) || RESERVED.split(' ').any(|word| word == name) {
            name.push('_');
        }
        chosen.push(name);
    }
    chosen
}

/// `text` where it can neither end a comment nor continue a line.
fn in_comment(text: &str) -> String {
    text.replace("*/", "* /").replace("/*", "/ *").replace("??", "? ?").replace(char::is_control, " ")
}

/// C's type for a type in a signature, if it has one.
fn c_type(name: &str) -> Option<String> {
    Some(match (name, name.split_at_checked(1)?) {
        ("u1", _) => "bool".into(),
        ("fp32", _) => "float".into(),
        ("fp64", _) => "double".into(),
        (_, ("i", bits)) => format!("int{bits}_t"),
        (_, ("u", bits)) => format!("uint{bits}_t"),
        _ => return None,
    })
}

fn is_pointer(param: &Param) -> bool {
    param.type_name.starts_with('*')
}

/// A narrow float is passed as its bits, and a pointer to one is to `void`, which takes any library's type for it.
fn c_parameter(param: &Param, name: &str, is_written: bool) -> String {
    match param.type_name.strip_prefix('*') {
        Some(element) => {
            format!("{}{} *{name}", if is_written { "" } else { "const " }, c_type(element).unwrap_or("void".into()))
        }
        None => format!("{} {name}", c_type(&param.type_name).unwrap_or(format!("uint{}_t", param.scalar.bits()))),
    }
}

fn list(terms: &[Term]) -> String {
    terms.iter().map(|term| &*term.text).collect::<Vec<_>>().join(", ")
}

impl Contents {
    /// Each parameter as `name: type`, with a tensor's shape; then each grid that the bundle computes.
    pub(crate) fn notes(&self) -> Vec<String> {
        let declaration = |Param { name, type_name, tensor, role, .. }: &Param| {
            let Some(tensor) = tensor else { return format!("{name}: {type_name}") };
            let strides =
                if tensor.is_contiguous { String::new() } else { format!(" with strides [{}]", list(&tensor.strides)) };
            let note = if *role == Role::Allocated { ", which need not be initialised" } else { "" };
            format!("{name}: {}[{}]{strides}{note}", tensor.dtype, list(&tensor.shape))
        };
        let grids = self.call.steps.iter().flat_map(|step| &step.grid).map(|grid| format!("grid: {}", list(grid)));
        self.call.params.iter().map(declaration).chain(grids).collect()
    }

    /// The header of the bundle `stem.kcb`, whose names all start with `stem`.
    pub fn header(&self, stem: &str) -> String {
        let (prefix, params) = (identifier(stem), &self.call.params);
        let (upper, names) = (prefix.to_uppercase(), identifiers(params.iter().map(|param| &param.name)));
        let targets = self.targets.iter().map(|target| &*target.name).collect::<Vec<_>>().join(", ");
        let about = in_comment(&format!("The kernel {} in {stem}.kcb, for {targets}.", self.call.name));
        let mut text = format!(
            "/* {about} Written by kernelc {}. */\n\n#ifndef KERNELC_{upper}_KCB_H\n#define KERNELC_{upper}_KCB_H\n\n\
             #include <stdbool.h>\n#include <string.h>\n\n#include \"kernelc.h\"\n\n",
            env!("CARGO_PKG_VERSION")
        );
        for (name, (_, value)) in identifiers(self.constants.iter().map(|(name, _)| name)).iter().zip(&self.constants) {
            text += &match value.parse::<i64>() {
                Ok(number) if number >= 0 => format!("#define {upper}_{name} {number}\n"),
                // Its magnitude is no `long`.
                Ok(i64::MIN) => format!("#define {upper}_{name} INT64_MIN\n"),
                Ok(number) => format!("#define {upper}_{name} ({number})\n"),
                Err(_) => format!("/* {name} = {} */\n", in_comment(value)),
            };
        }

        text += &format!("{}/* Launches it.\n", if self.constants.is_empty() { "" } else { "\n" });
        text.extend(self.notes().iter().map(|note| format!(" *   {}\n", in_comment(note))));
        let (grid, extents, setup) = match self.takes_grid() {
            true => (
                "kernelc_grid",
                "\n    uint32_t grid_x, uint32_t grid_y, uint32_t grid_z",
                "    const uint32_t kernelc_grid[3] = {grid_x, grid_y, grid_z};\n",
            ),
            false => ("NULL", "", ""),
        };
        let leading =
            format!("kernelc_bundle *bundle, kernelc_queue queue{}{extents}", if self.takes_grid() { "," } else { "" });
        let launch = format!("kernelc_launch(bundle, queue, {grid}, kernelc_bits, {})", params.len());
        let function = Function { contents: self, names: &names };
        text += &format!(" */\n{}", function.text(&format!("{prefix}_launch"), &leading, |_| true, setup, &launch));

        for (index, _) in params.iter().enumerate().filter(|(_, param)| param.role == Role::Allocated) {
            let (name, leading) = (&names[index], "const kernelc_bundle *bundle, uint64_t *bytes");
            let query = format!("kernelc_tensor_bytes(bundle, {index}, kernelc_bits, {}, bytes)", params.len());
            text += &format!("\n/* The bytes to allocate for {name}. */\n");
            text += &function.text(&format!("{prefix}_{name}_bytes"), leading, |param| !is_pointer(param), "", &query);
        }
        text + "\n#endif\n"
    }
}

struct Function<'a> {
    contents: &'a Contents,
    names: &'a [String],
}

impl Function<'_> {
    /// A function that takes some of the call's parameters, packs them, checks the bundle, and returns `result`.
    fn text(&self, name: &str, leading: &str, takes: fn(&Param) -> bool, setup: &str, result: &str) -> String {
        let Function { contents, names } = self;
        let (mut parameters, mut packing) = (String::new(), String::new());
        for (index, param) in contents.call.params.iter().enumerate().filter(|(_, param)| takes(param)) {
            parameters += &format!(",\n    {}", c_parameter(param, &names[index], contents.written[index]));
            packing += &format!("    memcpy(&kernelc_bits[{index}], &{0}, sizeof {0});\n", names[index]);
        }
        format!(
            "static inline kernelc_status {name}(\n    {leading}{parameters})\n{{\n{setup}    \
             uint64_t kernelc_bits[{}] = {{0}};\n    \
             kernelc_status kernelc_result = kernelc_expect(bundle, UINT64_C({:#018x}));\n{packing}    \
             return kernelc_result ? kernelc_result : {result};\n}}\n",
            names.len().max(1),
            contents.interface_id(),
        )
    }
}
