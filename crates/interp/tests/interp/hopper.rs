//! TMA, mbarriers and wgmma.

use kernelc_ir::launch::{Formula, TensorMap};
use kernelc_ir::{BinaryOp, Scalar};

use crate::tensor_cores::{a, b, check_product, halves};

/// A fifth warp loads A (64 × 32, swizzled) and B (32 × 8, N-major). The warpgroup multiplies them, writes the
/// product over A, and stores it with TMA.
const KERNEL: &str = r#"version 1
kernel "k" thread 160 scratch 8192 (%x: ptr) {
  %yes = const true : bool
  %no = const false : bool
  %0 = const 0 : i32
  %1 = const 1 : i32
  %128 = const 128 : i32
  %4096 = const 4096 : i32
  %4608 = const 4608 : i32
  %t = thread_id : i32
  %first = eq %t, %0 : bool
  %s = scratch : shared_ptr
  %tile_b = ptr_add(scale:1) %s, %4096 : shared_ptr
  %full = ptr_add(scale:1) %s, %4608 : shared_ptr
  mbarrier_init(count:1) %full, %first
  mbarrier_init_fence
  barrier
  %consumes = lt_u %t, %128 : bool
  if %consumes {
    mbarrier_wait %full, %0
    %a0 = const 0x8000002000010040 : i64
    %a1 = const 0x8000002000010042 : i64
    %b0 = const 0x0000000000080140 : i64
    %b1 = const 0x0000000000080150 : i64
    %z = const 7.0 : f32
    wgmma_fence
    %c0, %c1, %c2, %c3 = WGMMA %a0, %b0, %no, %z, %z, %z, %z : f32, f32, f32, f32
    %d0, %d1, %d2, %d3 = WGMMA %a1, %b1, %yes, %c0, %c1, %c2, %c3 : f32, f32, f32, f32
    wgmma_commit
    %e0, %e1, %e2, %e3 = wgmma_wait(pending:0) %d0, %d1, %d2, %d3 : f32, f32, f32, f32
    %sums = pack %e0, %e1, %e2, %e3 : f32[4]
    %mine = ptr_add(scale:16) %s, %t : shared_ptr
    vec_store(align:16,access:()) %mine, %sums, %yes
    proxy_fence
    barrier_sync(threads:128) %1
    %out = tensor_map(2) : ptr
    tensor_store(rank:2) %out, %s, %0, %0, %first
    bulk_commit
    bulk_wait(pending:0,read:true)
  } {
    %one = elect : bool
    %map_a = tensor_map(0) : ptr
    %map_b = tensor_map(1) : ptr
    mbarrier_expect %full, %4608, %one
    tensor_load(rank:2) %map_a, %s, %full, %0, %0, %one
    tensor_load(rank:2) %map_b, %tile_b, %full, %0, %0, %one
  }
}"#;

/// The maps end at this K, short of the tiles' 32, so the rest must read as zero.
const DEPTH: usize = 27;

fn map(start: u64, element_bytes: u32, extents: [u64; 2], tile: [u32; 2], swizzle_bytes: u32) -> TensorMap {
    TensorMap {
        element_bytes,
        base: Formula::Binary(BinaryOp::Add, Scalar::I64, Box::new([Formula::Argument(0), Formula::Const(start)])),
        extents: extents.map(Formula::Const).into(),
        strides: vec![Formula::Const((tile[0] * element_bytes).into())],
        tile: tile.into(),
        swizzle_bytes,
    }
}

fn run(text: &str, start_of_b: u64) -> Result<Vec<u32>, String> {
    let wgmma =
        "wgmma(types:(a:F16,b:F16,accumulator:F32),n:8,a_in_registers:false,transpose_a:false,transpose_b:true)";
    let tensor_maps = vec![
        map(0, 2, [DEPTH as u64, 64], [32, 64], 64),
        map(start_of_b, 2, [8, DEPTH as u64], [8, 32], 0),
        map(0, 4, [4, 128], [4, 128], 0),
    ];
    let needs = ron::to_string(&kernelc_ir::launch::LaunchNeeds { tensor_maps, ..Default::default() }).unwrap();
    let text = text.replace("WGMMA", wgmma).replace("(%x: ptr)", &format!("(%x: ptr) needs {needs}"));
    let mut words = [halves(64, 32, a), halves(32, 8, b)].concat();
    crate::run_function(&kernelc_ir::parse(&text).unwrap(), &mut words).map(|_| words)
}

#[test]
fn a_warpgroup_multiplies_what_tma_loaded() {
    check_product(&run(KERNEL, 4096).unwrap()[..512], DEPTH);
}

#[test]
fn every_step_of_the_protocol_is_needed() {
    let mistakes = [
        ("  mbarrier_init_fence\n", "", "no fence follows"),
        ("  barrier\n", "", "race"),
        ("mbarrier_wait %full, %0", "mbarrier_wait %full, %1", "deadlock"),
        ("mbarrier_wait %full, %0", "", "race"),
        ("mbarrier_expect %full, %4608", "mbarrier_expect %full, %4096", "race"),
        ("mbarrier_init(count:1)", "mbarrier_init(count:2)", "deadlock"),
        ("wgmma_fence\n", "", "has no fence"),
        ("wgmma_commit\n", "", "no wait has covered"),
        ("pack %e0", "pack %d0", "no wait has covered"),
        ("wgmma_commit\n", "wgmma_commit\nvec_store(align:4,access:()) %s, %t, %first\n", "`wgmma`"),
        ("proxy_fence\n", "", "no proxy fence"),
        ("barrier_sync(threads:128) %1", "", "race"),
        ("bulk_commit\n", "", "without waiting for a TMA store"),
        ("bulk_commit\n", "bulk_commit\nvec_store(align:4,access:()) %s, %t, %first\n", "`tensor_store`"),
        ("%map_a, %s, %full, %0", "%map_a, %s, %full, %1", "multiple of 16"),
    ];
    for (from, to, expected) in mistakes {
        let error = run(&KERNEL.replace(from, to), 4096).unwrap_err();
        assert!(error.contains(expected), "{from}: {error}");
    }
    assert!(run(KERNEL, 4100).unwrap_err().contains("tensor map 1 is illegal"));
}
