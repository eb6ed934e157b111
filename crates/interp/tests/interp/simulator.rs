//! Lockstep execution, barriers and the race check.

use kernelc_interp::Statistics;

/// Runs `body` on two warps with 1 KiB of shared memory. `%mine` and `%other` point to the shared words of this
/// thread and of thread `%t` XOR `partner`.
fn simulate(partner: u32, body: &str) -> Result<(Vec<u32>, Statistics), String> {
    let mut words = vec![u32::MAX; 64];
    let text = format!(
        "%t = thread_id : i32\n%s = scratch : shared_ptr\n%mine = ptr_add(scale:4) %s, %t : shared_ptr
        %u = xor %t, %{partner} : i32\n%other = ptr_add(scale:4) %s, %u : shared_ptr
        %g = ptr_add(scale:4) %x, %t : ptr\n{body}\nSTORE %g, %out, %yes"
    );
    let text = text.replace("STORE", "vec_store(align:4,access:())").replace("LOAD", "vec_load(align:4,access:())");
    crate::run("thread 64 scratch 1024", &text, &mut words).map(|statistics| (words, statistics))
}

fn each_thread(value: impl Fn(u32) -> u32) -> Vec<u32> {
    (0..64).map(value).collect()
}

#[test]
fn lanes_diverge_and_meet_again() {
    let body = "%sum = for %t, %0 : i32 { (%i: i32, %a: i32)\n%odd = trunc %i : bool
        %b = if %odd : i32 {\n%c = add %a, %i : i32\nyield %c\n} {\nyield %a\n}\nyield %b\n}
        %out = shuffle(xor) %sum, %1 : i32";
    assert_eq!(simulate(0, body).unwrap().0, each_thread(|t| ((t ^ 1) / 2).pow(2)));
}

#[test]
fn a_barrier_orders_shared_accesses() {
    let (words, statistics) =
        simulate(33, "STORE %mine, %t, %yes\nbarrier\n%out = LOAD %other, %yes, %0 : i32").unwrap();
    assert_eq!(words, each_thread(|t| t ^ 33));
    let expected =
        Statistics { barriers: 1, shared_accesses: 4, global_accesses: 2, global_sectors: 8, ..Statistics::default() };
    assert_eq!(statistics, expected);
}

#[test]
fn unordered_accesses_are_races() {
    let (write, read) = ("STORE %mine, %t, %yes\n", "%out = LOAD %other, %yes, %0 : i32\n");
    let overwrite = "STORE %other, %t, %yes\n%out = add %t, %t : i32";
    for body in [format!("{write}{read}"), format!("{read}{write}"), format!("{write}{overwrite}")] {
        simulate(0, &body).unwrap();
        for partner in [1, 32] {
            assert!(simulate(partner, &body).unwrap_err().starts_with("race on shared byte"), "{body}");
        }
    }
    let many_readers = "%out = LOAD %s, %yes, %0 : i32\n%last = eq %t, %63 : bool\nSTORE %s, %t, %last";
    assert!(simulate(0, many_readers).unwrap_err().starts_with("race"));
}

#[test]
fn equal_stores_and_atomics_do_not_race() {
    let body = "STORE %s, %5, %yes\nbarrier\n%old = atomic(op:add,order:relaxed,scope:program) %s, %1, %yes : i32
        barrier\n%out = LOAD %s, %yes, %0 : i32";
    assert_eq!(simulate(0, body).unwrap().0, [69; 64]);
}

#[test]
fn unwritten_memory_is_poison_and_conflicts_are_counted() {
    let body = "%p = ptr_add(scale:16) %s, %t : shared_ptr\n%out = LOAD %p, %yes, %0 : i32";
    let (words, statistics) = simulate(0, body).unwrap();
    assert!(words.iter().all(|&word| f32::from_bits(word).is_nan()));
    assert_eq!(statistics.bank_conflicts, 2 * 3);
}

#[test]
fn misuse_is_an_error() {
    let error = |body: &str| simulate(0, &format!("%out = add %t, %t : i32\n{body}")).unwrap_err();
    let under = |limit: u32, op: &str| format!("%c = lt_u %t, %{limit} : bool\nif %c {{\n{op}\n}} {{\n}}");
    assert!(error(&under(5, "%v = shuffle(index) %t, %0 : i32")).contains("needs a whole warp"));
    assert!(error(&under(40, "barrier")).contains("needs a whole warp"));
    assert!(error(&under(32, "barrier")).starts_with("deadlock"));
    assert!(error(&(under(32, "barrier") + "\nbarrier")).contains("diverge"));
    assert!(error("%p = ptr_add(scale:32) %s, %t : shared_ptr\nSTORE %p, %t, %yes").contains("outside"));
    assert!(error("%v = pack %t, %t : i32[2]\nvec_store(align:8,access:()) %mine, %v, %yes").contains("misaligned"));
}
