/* `fuzz BUNDLE CASES SEED` opens altered copies of a bundle under the sanitizers, with their checksums put right so
 * that the reader sees them. With each one that opens, it then does all that a launch does but run its code. */

#include "kernelc.c"

static uint64_t state;

static uint64_t random_bits(void) {
    state += 0x9e3779b97f4a7c15;
    uint64_t mixed = (state ^ state >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return mixed ^ mixed >> 31;
}

static uint64_t below(uint64_t limit) { return random_bits() % limit; }

/* Small numbers, and those around a power of two, are the ones that find faults. */
static uint64_t awkward(void) {
    return below(2) ? below(70) : ((uint64_t)1 << below(64)) * (below(4) ? 1 : -1) + below(3) - 1;
}

/* Gives the new size. Counts, indices and nodes are the small words; the rest is mostly code. */
static size_t alter(char *bytes, size_t size) {
    uint32_t word;
    size_t at;
    do at = VERSION_AT + 4 * below((size - VERSION_AT) / 4), memcpy(&word, bytes + at, 4);
    while (word > 0xffff && below(200));
    switch (below(16)) {
    case 0: return at + 4 + below(size - at - 3);
    case 1: return memmove(bytes + at, bytes + at + 4, size - at - 4), size > 64 ? size - 4 : size;
    case 2:
    case 3:
    case 4: word ^= 1u << below(32); break;
    case 5:
    case 6:
    case 7: word += below(2) ? 1 : -1u; break;
    case 8:
    case 9:
    case 10: word = (word & ~0xffu) | below(OP_COUNT + 1); break;
    default: word = (uint32_t)awkward();
    }
    memcpy(bytes + at, &word, 4);
    return size;
}

static int encode_nothing(EncodedMap *map, int type, uint32_t rank, uint64_t base, const uint64_t *extents,
                          const uint64_t *strides, const uint32_t *tile, const uint32_t *steps, int a, int b, int c,
                          int d) {
    return 0;
}

static void try_variant(const Variant *variant, const uint64_t *arguments, const uint32_t *grid) {
    Evaluation e;
    EncodedMap map;
    if (evaluate(&e, &variant->program, arguments, grid)) abort();
    for (uint32_t index = 0; !e.unmet && index < variant->map_count; index++)
        encode_map(&variant->maps[index], &e, &map);
    end_evaluation(&e);
    for (uint32_t index = 0; index < variant->import_count; index++) state += strlen(variant->imports[index]);
    state += strlen(variant->description) + variant->binary.data[variant->entry_offset];
}

static void try_bundle(kernelc_bundle *bundle) {
    /* On the heap and of just the right size, where a stray read is caught. */
    uint64_t *arguments = malloc(8 * bundle->parameter_count), bytes, is_aligned = below(2);
    uint32_t grid[3] = {1, 1, 1};
    for (uint32_t index = 0; index < bundle->parameter_count; index++)
        arguments[index] = (is_aligned ? 128 * below(50) : awkward()) & mask_of(bundle->parameters[index].width);
    for (size_t index = 0; kernelc_parameter_at(bundle, index); index++)
        kernelc_tensor_bytes(bundle, index, arguments, bundle->parameter_count, &bytes);
    no_code_for(bundle, "anything");
    Evaluation call;
    if (!evaluate_or_refuse(bundle, &call, &bundle->program, arguments, grid)) {
        for (uint32_t step = 0; step < bundle->step_count; step++)
            read_grid(bundle, &bundle->steps[step], &call, 1, grid);
        end_evaluation(&call);
    }
    for (uint32_t step = 0; step < bundle->step_count; step++) {
        const Step *own = &bundle->steps[step];
        uint64_t *picked = malloc(8 * own->argument_count);
        for (uint32_t index = 0; index < own->argument_count; index++) picked[index] = arguments[own->arguments[index]];
        for (const Target *target = bundle->targets; target < bundle->targets + bundle->target_count; target++)
            for (uint32_t index = 0; index < target->steps[step].variant_count; index++)
                try_variant(&target->steps[step].variants[index], picked, grid);
        free(picked);
    }
    free(arguments);
}

int main(int argc, char **argv) {
    static char original[1 << 22], bytes[sizeof original];
    size_t whole = fread(original, 1, sizeof original, fopen(argv[1], "rb"));
    long cases = atol(argv[2]), opened = 0;
    state = strtoull(argv[3], NULL, 10);
    driver.cuTensorMapEncodeTiled = encode_nothing;
    for (long done = 0; done < cases; done++) {
        uint64_t size = whole, sum;
        memcpy(bytes, original, whole);
        do size = alter(bytes, size);
        while (!below(3));
        memcpy(bytes + SIZE_AT, &size, 8);
        sum = checksum((unsigned char *)bytes + SIZE_AT, size - SIZE_AT), memcpy(bytes + CHECKSUM_AT, &sum, 8);
        kernelc_bundle *bundle;
        *last_error = 0;
        kernelc_status status = kernelc_open_memory(bytes, size, &bundle);
        if (status == KERNELC_OK) opened++, try_bundle(bundle);
        else if (bundle || !*last_error || (status != KERNELC_DAMAGED && status != KERNELC_TOO_NEW)) abort();
        kernelc_close(bundle);
    }
    printf("%ld\n", opened);
}
