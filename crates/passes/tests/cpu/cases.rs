//! Each shortcut of the lowering, on both sides of the condition that allows it.

use kernelc_ir::BinaryOp::*;
use kernelc_ir::CompareOp::*;
use kernelc_ir::{Access, AtomicOp, BinaryOp, Builder, CachePolicy, CastOp, DotPrecision, Function, MemoryOrder};
use kernelc_ir::{MemoryScope, OpKind, Scalar, Shape, Type, Value, Values};
use kernelc_passes::{LowerError, cpu};

use crate::harness::{Tiles, WORDS, check, count_ops, failures, kernel, lower, targets};

const OUT: i32 = 40_000;

fn line(b: &mut Builder, extent: u32, start: i32) -> Value {
    b.positions(Shape::new(&[extent]), start)
}

fn total(b: &mut Builder, op: BinaryOp, tile: Value, axis: u8) -> Value {
    b.fold(OpKind::Reduce { axis }, &[tile], |b, p| Values::from_slice(&[b.binary(op, p[0], p[1])]))[0]
}

fn output(b: &mut Builder, tile: Value, start: i32, mask: Option<Value>) {
    let offsets = b.positions(b.shape(tile), start);
    b.write(offsets, tile, mask);
}

fn widest(f: &Function) -> Function {
    lower(f, &targets()[0])
}

fn gathers(f: &Function) -> usize {
    count_ops(f, |op| matches!(op.kind, OpKind::Load(_) | OpKind::Store(_)) && !f.ty(op.operands[0]).is_scalar())
}

fn plain_loads(f: &Function) -> usize {
    count_ops(f, |op| {
        let is_global = || f.elem(op.operands[0]) == Scalar::PTR;
        matches!(op.kind, OpKind::VecLoad { .. }) && f.constant(op.operands[1]) == Some(1) && is_global()
    })
}

fn masked_sum(extent: u32) -> Function {
    kernel(|b, [n]| {
        let at = line(b, extent, 0);
        let live = b.test(LtS, at, n);
        let row = b.read(at, Some(live));
        let results = [Add, MaxS].map(|op| total(b, op, row, 0));
        (OUT..).zip(results).for_each(|(start, result)| output(b, result, start, None));
    })
}

#[test]
fn a_bounds_mask_becomes_a_loop_limit() {
    for extent in [200, 256] {
        let launches = [i32::MIN, -1, 0, 1, 15, 16, 17, 64, 199, 200, 201, 256, i32::MAX].map(|n| [n]);
        check(&masked_sum(extent), &launches.each_ref().map(|n| &n[..]));
    }
    let lowered = widest(&masked_sum(256));
    assert!(plain_loads(&lowered) > 0);
    assert_eq!((gathers(&lowered), lowered.scratch_bytes), (0, 0));
}

#[test]
fn code_does_not_grow_with_the_tile() {
    let size = |extent| count_ops(&widest(&masked_sum(extent)), |op| !matches!(op.kind, OpKind::Const(_)));
    assert_eq!(size(1 << 10), size(1 << 20));
}

#[test]
fn a_mask_whose_index_wraps_around_is_no_limit() {
    for (op, step, elem) in [
        (LtS, 1, Scalar::I32),
        (LeS, 3, Scalar::I32),
        (LtU, 1, Scalar::I32),
        (LeU, -1, Scalar::I32),
        (LtS, 1, Scalar::I64),
        (LtS, 1, Scalar::I8),
        (LtS, 5, Scalar::I8),
    ] {
        let f = kernel(|b, [start, n]| {
            let at = line(b, 100, 0);
            let scaled = b.binary_imm(Mul, at, step);
            let index = b.plus(scaled, start);
            let [index, n] = [index, n].map(|value| b.resize(value, elem, true));
            for (mask, start) in [(b.test(op, index, n), OUT), (b.test(op, n, index), OUT + 100)] {
                let row = b.read(at, Some(mask));
                output(b, row, start, None);
                output(b, at, start + 200, Some(mask));
            }
        });
        let near = i32::MAX - 40;
        check(
            &f,
            &[
                &[0, 70],
                &[-40, 30],
                &[near, near + 20],
                &[near, 0],
                &[40, -20],
                &[i32::MIN + 40, i32::MIN + 9],
                &[90, 100],
            ],
        );
    }
}

#[test]
fn strides_are_tested_at_run_time() {
    let f = kernel(|b, [from, to, n]| {
        let at = line(b, 100, 0);
        let live = b.test(LtS, at, n);
        let [read, written] = [(from, 1000), (to, OUT)].map(|(stride, start)| {
            let offsets = b.times(at, stride);
            b.binary_imm(Add, offsets, start.into())
        });
        let row = b.read(read, Some(live));
        b.write(written, row, Some(live));
    });
    check(&f, &[&[1, 1, 100], &[1, 1, 77], &[2, 1, 77], &[1, 3, 100], &[0, 1, 50], &[-1, -1, 99]]);
    assert!(plain_loads(&widest(&f)) > 0);
}

#[test]
fn a_clamp_that_changes_nothing_leaves_loads_consecutive() {
    let select = |b: &mut Builder, index, n| {
        let (inside, zero) = (b.test(LtS, index, n), b.int(b.ty(index), 0));
        b.select(inside, index, zero)
    };
    for clamp in [RemS, RemU, FloorMod, MinS, MinU, MaxS].map(Some).into_iter().chain([None]) {
        let f = kernel(|b, [start, n]| {
            let shape = Shape::new(&[3, 80]);
            let columns = b.iota_along(shape, 1);
            let index = b.plus(columns, start);
            let clamped = if let Some(op) = clamp { b.apply(op, index, n) } else { select(b, index, n) };
            let rows = b.positions(shape.with(1, 1), 1000);
            let offsets = b.plus(rows, clamped);
            let tile = b.read(offsets, None);
            output(b, tile, OUT, None);
        });
        check(&f, &[&[0, 500], &[0, 80], &[0, 79], &[30, 70], &[-20, 500], &[200, 70], &[0, 0], &[3, -50]]);
        assert!(plain_loads(&widest(&f)) > 0, "{clamp:?}");
    }
}

#[test]
fn a_split_flat_index_is_consecutive_between_multiples() {
    for (quotient, remainder) in [(DivS, RemS), (FloorDiv, FloorMod), (ShrS, And), (DivU, RemU)] {
        for is_stored in [false, true] {
            let f = kernel(|b, [start, width]| {
                let at = line(b, 100, 0);
                let flat = b.plus(at, start);
                let by = if remainder == And { [b.i32(5), b.i32(31)] } else { [width; 2] };
                let (row, column) = (b.apply(quotient, flat, by[0]), b.apply(remainder, flat, by[1]));
                let row = b.binary_imm(And, row, 63);
                let down = b.binary_imm(Mul, row, 300);
                for (offsets, start) in [(b.add(down, column), OUT), (row, OUT + 100)] {
                    let offsets = b.binary_imm(Add, offsets, 1000);
                    let words = b.read(offsets, None);
                    output(b, words, start, None);
                }
                if is_stored {
                    output(b, row, OUT + 200, None);
                }
            });
            check(&f, &[&[0, 40], &[25, 40], &[7, 16], &[0, 15], &[-50, 40], &[3, 0], &[i32::MAX - 40, 77]]);
            assert!(plain_loads(&widest(&f)) > 0, "{quotient:?}");
        }
    }
}

#[test]
fn elements_a_few_apart_need_no_gather_and_leave_their_gaps_alone() {
    for spacing in [-5, -4, -1, 0, 2, 3, 4, 5] {
        let f = kernel(|b, [n]| {
            let at = line(b, 70, 0);
            let (live, offsets) = (b.test(LtS, at, n), b.binary_imm(Mul, at, spacing));
            // The first or the last lane is at the very end of the memory.
            let read = b.binary_imm(Add, offsets, WORDS as i64 - 1 - (69 * spacing).max(0));
            let row = b.read(read, Some(live));
            let written = b.binary_imm(Add, if spacing == 0 { at } else { offsets }, OUT.into());
            b.write(written, row, Some(live));
        });
        check(&f, &[&[70], &[37], &[0]]);
        assert_eq!(gathers(&widest(&f)) == 0, spacing.abs() <= 4);
    }
}

#[test]
fn atomics_on_a_programs_own_memory_take_no_lock() {
    let f = kernel(|b, []| {
        let (bins, at) = (line(b, 8, 0), line(b, 50, 0));
        let (base, data) = (b.op(OpKind::Alloc { bytes: 32 }, &[], Scalar::SHARED_PTR), b.read(at, None));
        let [(pointers, all), (picked, each)] = [bins, b.binary_imm(And, data, 7)].map(|offsets| {
            let base = b.splat(base, b.shape(offsets));
            (b.ptr_add(base, offsets, 4), b.bits(b.ty(offsets).with_elem(Scalar::Bool), 1))
        });
        b.effect(OpKind::Store(Access::default()), &[pointers, bins, all]);
        let kind = OpKind::Atomic { op: AtomicOp::Add, order: MemoryOrder::Relaxed, scope: MemoryScope::Program };
        b.op(kind, &[picked, at, each], b.ty(at));
        let sums = b.op(OpKind::Load(Access::default()), &[pointers, all, bins], b.ty(bins));
        output(b, sums, OUT, None);
    });
    check(&f, &[&[]]);
    assert_eq!(count_ops(&widest(&f), |op| matches!(op.kind, OpKind::Atomic { .. })), 0);
}

#[test]
fn loads_complete_before_a_store_that_overlaps_them() {
    let f = kernel(|b, [shift, pitch, n]| {
        let shape = Shape::new(&[4, 70]);
        let (rows, columns) = (b.iota_along(shape, 0), b.iota_along(shape, 1));
        let (down, live) = (b.times(rows, pitch), b.test(LtS, columns, n));
        let at = b.plus(down, columns);
        let read = b.binary_imm(Add, at, 1000);
        let (tile, written) = (b.read(read, Some(live)), b.plus(read, shift));
        let next = b.binary_imm(Add, tile, 1);
        b.write(written, next, Some(live));
    });
    for shift in [-280, -279, -1, 0, 1, 16, 279, 280] {
        // With a pitch of 0 or 30, rows share their words.
        check(&f, &[&[shift, 70, 70], &[shift, 70, 41], &[shift, 0, 70], &[shift, 30, 70], &[shift, -70, 70]]);
    }
}

#[test]
fn a_wider_store_does_not_pass_for_one_in_place() {
    let f = kernel(|b, []| {
        let at = line(b, 100, 0);
        let (memory, ty) = (b.splat(b.param_values()[0], b.shape(at)), b.ty(at).with_elem(Scalar::I8));
        let operands = [b.ptr_add(memory, at, 1), b.bits(ty.with_elem(Scalar::Bool), 1), b.bits(ty, 0)];
        let bytes = b.op(OpKind::Load(Access::default()), &operands, ty);
        let words = b.resize(bytes, Scalar::I32, true);
        b.write(at, words, None);
    });
    check(&f, &[&[]]);
}

#[test]
fn a_load_is_stored_only_if_memory_changes_before_its_use() {
    for overwrites in [false, true] {
        let f = kernel(|b, [n]| {
            let at = line(b, 100, 0);
            let row = b.read(at, None);
            if overwrites {
                b.write(at, n, None);
            }
            let sum = total(b, Add, row, 0);
            output(b, sum, OUT, None);
        });
        check(&f, &[&[3]]);
        assert_eq!(widest(&f).scratch_bytes > 0, overwrites);
    }
}

#[test]
fn carried_tiles_change_all_at_once() {
    let f = kernel(|b, [n]| {
        let tiles = [0, 2000, 4000].map(|start| {
            let offsets = b.positions(Shape::new(&[20, 20]), start);
            b.read(offsets, None)
        });
        let last = b.for_loop(n, &tiles, |b, _, tiles| {
            let turned = b.transpose(tiles[2], &[1, 0]);
            Values::from_slice(&[tiles[1], b.add(tiles[0], tiles[2]), b.sub(turned, tiles[2])])
        });
        (0..).zip(last).for_each(|(number, tile)| output(b, tile, OUT + 400 * number, None));
    });
    check(&f, &[&[0], &[1], &[4]]);
}

#[test]
fn transposes_use_no_gathers() {
    for shape in [[32, 48], [19, 70], [4, 5]] {
        let f = kernel(|b, []| {
            let offsets = b.positions(Shape::new(&shape), 0);
            let tile = b.read(offsets, None);
            let turned = b.transpose(tile, &[1, 0]);
            output(b, turned, OUT, None);
        });
        check(&f, &[&[]]);
        assert_eq!(gathers(&widest(&f)), 0);
    }
}

#[test]
fn float_reductions_add_nothing_of_their_own() {
    for (op, value) in
        [(FAdd, -0.0), (FMax, f64::NAN), (FMin, f64::INFINITY), (FMaxNan, f64::NEG_INFINITY), (FMul, 1.0)]
    {
        let f = kernel(|b, [n]| {
            let at = line(b, 21, 0);
            let (live, same, other) = (
                b.test(LtS, at, n),
                b.float(b.ty(at).with_elem(Scalar::F32), value),
                b.float(b.ty(at).with_elem(Scalar::F32), 2.0),
            );
            let tile = b.select(live, same, other);
            let result = total(b, op, tile, 0);
            let bits = b.cast(CastOp::Bitcast, result, Scalar::I32);
            output(b, bits, OUT, None);
        });
        check(&f, &[&[21], &[20]]);
    }
}

/// A tile of small whole floats, masked along `axis` and `other` beyond.
fn operand(b: &mut Builder, shape: [u32; 2], start: i32, bound: (usize, Value), other: i64) -> Value {
    let shape = Shape::new(&shape);
    let (offsets, index, ty) =
        (b.positions(shape, start), b.iota_along(shape, bound.0), Type { elem: Scalar::I8, shape });
    let live = b.test(LtS, index, bound.1);
    let operands = [b.words(offsets), b.broadcast(live, shape), b.int(ty, other)];
    let bytes = b.op(OpKind::Load(Access::default()), &operands, ty);
    b.cast(CastOp::SignedToFloat, bytes, Scalar::F32)
}

fn product(b: &mut Builder, lhs: Value, rhs: Value, sum: Option<Value>) -> Value {
    let ty = b.ty(lhs).with_shape(b.shape(lhs).with(1, b.shape(rhs)[1]));
    let zero = b.bits(ty, 0);
    b.op(OpKind::Dot { precision: DotPrecision::Ieee }, &[lhs, rhs, sum.unwrap_or(zero)], ty)
}

fn output_corner(b: &mut Builder, tile: Value, start: i32, rows: Value, columns: Value) {
    let [down, across] = [(0, rows), (1, columns)].map(|(axis, bound)| {
        let index = b.iota_along(b.shape(tile), axis);
        b.test(LtS, index, bound)
    });
    let (mask, words) = (b.apply(And, down, across), b.cast(CastOp::FloatToSigned, tile, Scalar::I32));
    output(b, words, start, Some(mask));
}

#[test]
fn a_dot_skips_only_what_nothing_sees() {
    for other_use in ["none", "store", "reduction", "store in the loop"] {
        let f = kernel(|b, [m, n, k]| {
            let (lhs, rhs) = (operand(b, [29, 16], 0, (1, k), 0), operand(b, [16, 150], 1000, (0, k), 0));
            let (twice, zero) = (b.i32(2), b.bits(Type::new(Scalar::F32, &[29, 150]), 0));
            let sum = b.for_loop(twice, &[zero], |b, index, sum| {
                let next = product(b, lhs, rhs, Some(sum[0]));
                if other_use == "store in the loop" {
                    let grown = b.binary_imm(Mul, index, 100);
                    output_corner(b, next, OUT + 5000, grown, grown);
                }
                Values::from_slice(&[next])
            })[0];
            output_corner(b, sum, OUT, m, n);
            if other_use == "store" {
                output_corner(b, sum, OUT + 5000, n, m);
            } else if other_use == "reduction" {
                let largest = total(b, FMax, sum, 0);
                let words = b.cast(CastOp::FloatToSigned, largest, Scalar::I32);
                output(b, words, OUT + 5000, None);
            }
        });
        check(&f, &[&[29, 150, 16], &[7, 65, 9], &[25, 3, 0], &[0, 0, 8]]);
    }
}

#[test]
fn a_dot_shortens_k_only_if_both_operands_end_in_zeros() {
    for others in [[0, 0], [0, 1], [2, 3]] {
        let f = kernel(|b, [left, right]| {
            let lhs = operand(b, [5, 32], 0, (1, left), others[0]);
            let rhs = operand(b, [32, 20], 1000, (0, right), others[1]);
            let (result, all) = (product(b, lhs, rhs, None), b.i32(100));
            output_corner(b, result, OUT, all, all);
        });
        check(&f, &[&[32, 32], &[9, 9], &[3, 17], &[17, 3], &[0, 0]]);
        let lowered = widest(&f);
        let varying = count_ops(&lowered, |op| {
            matches!(op.kind, OpKind::For(_)) && !op.results.is_empty() && lowered.constant(op.operands[0]).is_none()
        });
        assert_eq!(varying > 0, others == [0, 0]);
    }
}

#[test]
fn a_dot_reads_its_left_operand_in_place_only_if_it_is_a_plain_matrix() {
    for variant in ["masked", "wrapped", "triangular", "overwritten"] {
        let f = kernel(|b, [m, k, pitch, stride]| {
            let shape = Shape::new(&[9, 12]);
            let (mut rows, columns) = (b.iota_along(shape, 0), b.iota_along(shape, 1));
            let down = b.test(LtS, rows, m);
            let across = b.test(LtS, columns, k);
            let mask = match variant {
                "wrapped" => across,
                "triangular" => b.test(LeS, columns, rows),
                _ => b.apply(And, down, across),
            };
            if variant == "wrapped" {
                rows = b.apply(RemS, rows, m);
            }
            let (rows, columns) = (b.times(rows, pitch), b.times(columns, stride));
            let offsets = b.plus(rows, columns);
            let offsets = b.binary_imm(Add, offsets, 1000);
            let (lhs, rhs) = (b.read(offsets, Some(mask)), b.positions(Shape::new(&[12, 200]), 0));
            if variant == "overwritten" {
                b.write(offsets, m, None);
            }
            let zero = b.bits(Type::new(Scalar::I32, &[9, 200]), 0);
            let result = b.op(OpKind::Dot { precision: DotPrecision::Ieee }, &[lhs, rhs, zero], b.ty(zero));
            output(b, result, OUT, None);
        });
        check(
            &f,
            &[&[9, 12, 12, 1], &[8, 12, 12, 1], &[9, 11, 12, 1], &[9, 12, 1, 9], &[20, 20, -30, 1], &[9, 12, 512, 1]],
        );
        let choices = count_ops(&widest(&f), |op| op.kind == OpKind::Cast(CastOp::IntToPtr));
        assert_eq!(choices > 0, matches!(variant, "masked" | "wrapped"), "{variant}");
    }
}

#[test]
fn a_sum_joins_the_dot_that_only_it_uses() {
    let added = |f: &Function| count_ops(f, |op| op.kind == OpKind::Binary(FAdd));
    for is_shared in [false, true] {
        let f = kernel(|b, [n]| {
            let [lhs, rhs, sum] = [0, 500, 1000].map(|start| operand(b, [20, 20], start, (0, n), 1));
            let alone = product(b, lhs, rhs, None);
            let result = b.binary(FAdd, sum, alone);
            output_corner(b, result, OUT, n, n);
            if is_shared {
                output_corner(b, alone, OUT + 400, n, n);
            }
        });
        check(&f, &[&[20], &[11]]);
        assert_eq!(added(&widest(&f)) > 0, is_shared);
    }
}

#[test]
fn sums_of_bytes_are_exact_at_any_depth() {
    for (depth, columns) in [(1024, 3), (1101, 3), (1100, 5)] {
        let f = kernel(|b, [n]| {
            let byte = b.resize(n, Scalar::I8, true);
            let (lhs, rhs) = (b.splat(byte, Shape::new(&[2, depth])), b.splat(byte, Shape::new(&[depth, columns])));
            let sum = b.splat(n, Shape::new(&[2, columns]));
            let result = b.op(OpKind::Dot { precision: DotPrecision::Ieee }, &[lhs, rhs, sum], b.ty(sum));
            output(b, result, OUT, None);
        });
        check(&f, &[&[-128], &[127]]);
        assert_eq!(count_ops(&widest(&f), |op| matches!(op.kind, OpKind::DotBytes { .. })) > 0, columns > 3);
    }
}

#[test]
fn stores_stream_only_where_no_other_program_can_be_watching() {
    for has_atomic in [false, true] {
        let f = kernel(|b, [n]| {
            let at = line(b, 1024, 0);
            b.write(at, at, None);
            if has_atomic {
                let kind =
                    OpKind::Atomic { op: AtomicOp::Exchange, order: MemoryOrder::Release, scope: MemoryScope::Device };
                let operands = [b.words(n), n, b.bool(true)];
                b.op(kind, &operands, Scalar::I32);
            }
        });
        let streaming = count_ops(
            &widest(&f),
            |op| matches!(op.kind, OpKind::VecStore { access, .. } if access.cache == CachePolicy::Cs),
        );
        assert_eq!(streaming > 0, !has_atomic);
    }
}

#[test]
fn a_load_that_moves_is_prefetched() {
    for moves in [false, true] {
        let f = kernel(|b, [n]| {
            let (at, program) = (line(b, 1024, 0), b.op(OpKind::ProgramId(0), &[], Scalar::I32));
            // The third program's addresses, which are only asked for, are outside the memory.
            let start = b.binary_imm(Mul, if moves { program } else { n }, 200_000);
            let offsets = b.plus(at, start);
            let row = b.read(offsets, None);
            output(b, row, OUT, None);
        });
        check(&f, &[&[1]]);
        assert_eq!(count_ops(&widest(&f), |op| matches!(op.kind, OpKind::Prefetch { .. })) > 0, moves);
    }
}

fn scans(count: usize, extent: u32, keeps_all: bool) -> Function {
    kernel(|b, []| {
        let mut tiles = vec![line(b, extent, 0)];
        for _ in 0..count {
            let (kind, last) = (OpKind::Scan { axis: 0, reverse: false }, tiles[tiles.len() - 1]);
            tiles.push(b.fold(kind, &[last], |b, p| Values::from_slice(&[b.add(p[0], p[1])]))[0]);
        }
        tiles[if keeps_all { 0 } else { count }..].iter().for_each(|&tile| output(b, tile, OUT, None));
    })
}

#[test]
fn scratch_is_reused_and_bounded() {
    assert_eq!(widest(&scans(2, 1000, false)).scratch_bytes, widest(&scans(20, 1000, false)).scratch_bytes);
    check(&scans(5, 1000, true), &[&[]]);
    let refused = cpu::lower(&scans(260, 1 << 20, true), &targets()[0]);
    assert!(matches!(refused, Err(LowerError::OutOfResources { resource: "scratch memory", .. })));
}

#[test]
fn long_chains_do_not_overflow_the_stack() {
    let f = kernel(|b, [n]| {
        let mut at = line(b, 20, 0);
        for _ in 0..2500 {
            at = b.plus(at, n);
        }
        let mut row = b.read(at, None);
        for _ in 0..2500 {
            row = b.apply(Xor, at, row);
        }
        output(b, row, OUT, None);
    });
    check(&f, &[&[1]]);
}

#[test]
fn an_assertion_sees_every_element_and_no_padding() {
    let f = kernel(|b, [n]| {
        let at = b.positions(Shape::new(&[3, 7]), 0);
        let holds = b.test(Ne, at, n);
        b.effect(OpKind::Assert { message: "found it".into() }, &[holds]);
    });
    assert_eq!(failures(&f, &[21]), [None, None, None, None]);
    assert!(failures(&f, &[20]).iter().all(|error| error.as_ref().is_some_and(|error| error.contains("found it"))));
}

#[test]
fn inline_assembly_is_refused() {
    let f = kernel(|b, [n]| {
        let kind =
            OpKind::InlineAsm { text: "mov.b32 $0, $1;".into(), constraints: "=r,r".into(), pack: 1, pure: true };
        let moved = b.op(kind, &[n], Scalar::I32);
        output(b, moved, OUT, None);
    });
    assert!(
        matches!(cpu::lower(&f, &targets()[0]), Err(LowerError::Unsupported(error)) if error.message.contains("CPU"))
    );
}
