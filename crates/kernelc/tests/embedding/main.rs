//! The crate as an embedder uses it.

mod building;
mod exporting;
mod launching;
#[path = "../../examples/matmul.rs"]
mod matmul;
#[allow(dead_code, reason = "the example's `main` is not called")]
#[path = "../../examples/softmax.rs"]
mod softmax;

use kernelc::{Function, Kernel, Options};

const BLOCK: i32 = 256;

/// `data[i * stride] *= factor` for every `i` below `length`.
fn scale() -> Function {
    let scale = Function::build("scale", |k| {
        let (data, [length, stride]) =
            (k.pointer::<f32>("data"), ["length", "stride"].map(|name| k.scalar::<i32>(name)));
        let index = k.program_id(0) * BLOCK + k.arange(BLOCK);
        let (place, inside) = (data + index * stride, index.lt(length));
        place.store_masked(inside, place.load_masked(inside, 0.0) * k.scalar::<f32>("factor"));
    });
    scale.unwrap()
}

fn kernel(function: Function, target: &str) -> Kernel {
    Kernel::new(function, target.parse().unwrap(), Options::default().with_cache(None)).unwrap()
}

#[test]
fn the_examples_are_right() {
    softmax::run().unwrap();
    matmul::main().unwrap();
}
