/* ---- Reading a bundle. Every count and index is checked here, so that launches need not. ----
 *
 * The header is the same in every version: the magic bytes, the CRC-64/XZ of all that follows it, the size of the
 * whole, and the version. The rest is little-endian 32-bit words, in the order that is read below. */

static const char MAGIC[8] = "\x89KCB\r\n\x1a\n";
enum { CHECKSUM_AT = 8, SIZE_AT = 16, VERSION_AT = 24, HEADER_BYTES = 28 };

static uint64_t checksum(const unsigned char *bytes, size_t size) {
    uint64_t table[256], crc = UINT64_MAX;
    for (unsigned byte = 0; byte < 256; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++) table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xC96C5795D7870F42 : 0);
    }
    for (size_t index = 0; index < size; index++) crc = table[(crc ^ bytes[index]) & 0xff] ^ crc >> 8;
    return ~crc;
}

/* After its first failure it reads only zeros, so every later list is empty. */
typedef struct {
    kernelc_bundle *bundle;
    const char *start, *next, *end;
    kernelc_status status;
} Reader;

static void insist(Reader *r, bool holds, const char *what) {
    if (!holds && r->status == KERNELC_OK)
        r->status = fail(KERNELC_DAMAGED, "the bundle is damaged: %s, at byte %td", what, r->next - r->start);
}

/* Zeroed memory that is freed with the bundle. */
static void *allocate(kernelc_bundle *bundle, size_t size) {
    Owned *owned = calloc(1, sizeof(Owned) + size);
    if (!owned) return NULL;
    owned->next = bundle->owned, bundle->owned = owned;
    return owned + 1;
}

static uint32_t read_word(Reader *r) {
    uint32_t word = 0;
    insist(r, r->end - r->next >= 4, "it ends early");
    if (r->status == KERNELC_OK) memcpy(&word, r->next, 4), r->next += 4;
    return word;
}

static uint32_t read_below(Reader *r, uint64_t limit, const char *what) {
    uint32_t word = read_word(r);
    insist(r, word < limit, what);
    return r->status == KERNELC_OK ? word : 0;
}

/* Room for `*count` items, each of which takes at least a word of what is left. On failure the count becomes 0. */
static void *make_list(Reader *r, uint32_t *count, size_t item_bytes) {
    insist(r, *count <= (r->end - r->next) / 4, "a list is longer than the file");
    void *items = r->status == KERNELC_OK && *count ? allocate(r->bundle, *count * item_bytes) : NULL;
    if (!items && *count && r->status == KERNELC_OK) r->status = out_of_memory();
    if (!items) *count = 0;
    return items;
}

#define READ_LIST(r, list, count, limit)                                   \
    ((count) = read_below(r, (uint64_t)(limit) + 1, "a list is too long"), \
     (list) = make_list(r, &(count), sizeof *(list)))

/* A size, that many bytes, and one to four NULs. */
static Bytes read_bytes(Reader *r) {
    uint32_t size = read_word(r);
    int64_t padded = ((int64_t)size + 4) / 4 * 4;
    insist(r, padded <= r->end - r->next && !r->next[size], "a string has no end");
    if (r->status != KERNELC_OK) return (Bytes){"", 0};
    r->next += padded;
    return (Bytes){r->next - padded, size};
}

static const char **read_strings(Reader *r, uint32_t *count, uint32_t limit) {
    const char **strings;
    READ_LIST(r, strings, *count, limit);
    for (uint32_t index = 0; index < *count; index++) strings[index] = read_bytes(r).data;
    return strings;
}

static bool is_width(uint32_t bits) { return bits == 1 || bits == 8 || bits == 16 || bits == 32 || bits == 64; }

static Program read_program(Reader *r, uint32_t arguments, uint32_t messages) {
    Program program;
    READ_LIST(r, program.nodes, program.node_count, UINT32_MAX);
    for (uint32_t index = 0; index < program.node_count && r->status == KERNELC_OK; index++) {
        Node *node = &program.nodes[index];
        uint32_t head = read_below(r, 1 << 16, "a node is malformed");
        node->op = head & 0xff, node->width = head >> 8 & 0xff;
        insist(r, node->op < OP_COUNT && is_width(node->width), "a node has an unknown op or width");
        uint32_t operands = operand_count(node->op);
        uint64_t any = 1ull << 32, leaves = node->op == OP_CONST ? any : node->op == OP_GRID ? 3 : arguments;
        node->a = read_below(r, operands ? index : leaves, "a node reads what is not there");
        node->b = read_below(r, operands > 1 ? index : node->op == OP_REQUIRE ? messages : any, "a node reads ahead");
        node->c = read_below(r, operands > 2 ? index : 1, "a node reads ahead");
        if (operands) node->operand_width = program.nodes[node->a].width;
    }
    return program;
}

static uint32_t read_node(Reader *r, const Program *program) {
    return read_below(r, program->node_count, "a formula is missing");
}

static void read_tensor_map(Reader *r, TensorMap *map, const Program *program) {
    map->element_bytes = read_below(r, 9, "a tensor map's elements are too wide");
    map->swizzle_bytes = read_below(r, 129, "a tensor map's swizzle is too wide");
    map->rank = read_below(r, MAX_MAP_RANK + 1, "a tensor map has too many axes");
    bool swizzles = map->swizzle_bytes >= 32 && __builtin_popcount(map->swizzle_bytes) == 1;
    insist(r, map->rank && __builtin_popcount(map->element_bytes) == 1, "a tensor map is malformed");
    insist(r, swizzles || !map->swizzle_bytes, "a tensor map has an unknown swizzle");
    map->base = read_node(r, program);
    for (uint32_t axis = 0; axis < map->rank; axis++) {
        map->tile[axis] = read_word(r);
        map->extents[axis] = read_node(r, program);
        if (axis) map->strides[axis - 1] = read_node(r, program);
    }
}

static void read_variant(Reader *r, Variant *variant, const Step *step, Target *target) {
    variant->description = read_bytes(r).data;
    variant->program = read_program(r, step->argument_count, 1);
    variant->scratch_bytes = read_word(r);
    variant->binary = read_bytes(r);
    if (target->machine < GPU) {
        variant->entry_offset = read_below(r, variant->binary.size, "the entry is outside the code");
        variant->imports = read_strings(r, &variant->import_count, MAX_IMPORTS);
        insist(r, variant->import_count <= variant->entry_offset / 8, "the imports overlap the code");
        variant->assertions = read_strings(r, &variant->assertion_count, UINT32_MAX);
        return;
    }
    if (variant->scratch_bytes > target->shared_bytes) target->shared_bytes = variant->scratch_bytes;
    variant->ptx = read_bytes(r);
    variant->symbol = read_bytes(r).data;
    variant->threads = read_below(r, 1025, "a block has too many threads");
    variant->flags = read_below(r, 2 * DEPENDENT_LAUNCH, "a launch has an unknown flag");
    READ_LIST(r, variant->maps, variant->map_count, MAX_TENSOR_MAPS);
    for (uint32_t index = 0; index < variant->map_count; index++)
        read_tensor_map(r, &variant->maps[index], &variant->program);
}

static void read_target(Reader *r, Target *target) {
    uint32_t steps = r->bundle->step_count;
    target->name = read_bytes(r).data;
    target->machine = read_below(r, MACHINE_COUNT, "a target is unknown");
    target->level = read_word(r);
    target->steps = make_list(r, &steps, sizeof(Choice));
    for (uint32_t step = 0; step < steps; step++) {
        Choice *choice = &target->steps[step];
        READ_LIST(r, choice->variants, choice->variant_count, UINT32_MAX);
        insist(r, choice->variant_count, "a kernel has no code");
        for (uint32_t index = 0; index < choice->variant_count && r->status == KERNELC_OK; index++)
            read_variant(r, &choice->variants[index], &r->bundle->steps[step], target);
    }
}

static void read_parameter(Reader *r, Parameter *parameter) {
    parameter->about.name = read_bytes(r).data;
    parameter->about.type = read_bytes(r).data;
    parameter->width = read_word(r);
    insist(r, is_width(parameter->width), "a parameter has an unknown width");
    parameter->about.is_written = (int)read_below(r, 2, "a parameter is malformed");
    parameter->size = read_program(r, r->bundle->parameter_count, r->bundle->message_count);
    parameter->about.has_shape = parameter->size.node_count != 0;
}

static void read_step(Reader *r, Step *step) {
    READ_LIST(r, step->arguments, step->argument_count, MAX_ARGUMENTS);
    for (uint32_t index = 0; index < step->argument_count; index++)
        step->arguments[index] = read_below(r, r->bundle->parameter_count, "a kernel takes what the call lacks");
    for (int axis = 0; axis < 3; axis++) step->grid[axis] = read_node(r, &r->bundle->program);
}

static void read_body(Reader *r) {
    kernelc_bundle *bundle = r->bundle;
    read_bytes(r); /* The release that wrote it. */
    bundle->name = read_bytes(r).data;
    bundle->interface_id = read_word(r);
    bundle->interface_id |= (uint64_t)read_word(r) << 32;
    bundle->takes_grid = read_below(r, 2, "the grid is malformed");
    bundle->messages = read_strings(r, &bundle->message_count, UINT32_MAX);
    READ_LIST(r, bundle->parameters, bundle->parameter_count, MAX_ARGUMENTS);
    for (uint32_t index = 0; index < bundle->parameter_count; index++) read_parameter(r, &bundle->parameters[index]);
    bundle->program = read_program(r, bundle->parameter_count, bundle->message_count);
    READ_LIST(r, bundle->steps, bundle->step_count, UINT32_MAX);
    for (uint32_t index = 0; index < bundle->step_count; index++) read_step(r, &bundle->steps[index]);
    READ_LIST(r, bundle->targets, bundle->target_count, UINT32_MAX);
    for (uint32_t index = 0; index < bundle->target_count; index++) read_target(r, &bundle->targets[index]);
    insist(r, bundle->target_count, "it has no target");
    insist(r, r->next == r->end, "something follows its end");
}

/* `header` has the first HEADER_BYTES of `size`, or all of fewer. */
static kernelc_status check_size(const char *header, uint64_t size) {
    uint64_t declared;
    if (size < sizeof MAGIC || memcmp(header, MAGIC, sizeof MAGIC))
        return fail(KERNELC_DAMAGED, "this is not a kernelc bundle");
    if (size < HEADER_BYTES) return fail(KERNELC_DAMAGED, "the bundle is damaged: it ends within its header");
    memcpy(&declared, header + SIZE_AT, sizeof declared);
    if (declared == size) return KERNELC_OK;
    return fail(KERNELC_DAMAGED, "the bundle is damaged: it has %" PRIu64 " bytes instead of %" PRIu64, size, declared);
}

static kernelc_status read_bundle(kernelc_bundle *bundle, const char *bytes, size_t size) {
    uint64_t expected;
    uint32_t version;
    memcpy(&expected, bytes + CHECKSUM_AT, sizeof expected), memcpy(&version, bytes + VERSION_AT, sizeof version);
    if (checksum((const unsigned char *)bytes + SIZE_AT, size - SIZE_AT) != expected)
        return fail(KERNELC_DAMAGED, "the bundle is damaged: its checksum is wrong");
    if (version > KERNELC_BUNDLE_VERSION)
        return fail(KERNELC_TOO_NEW,
                    "the bundle is in format version %" PRIu32
                    ", and this runtime reads up to %d: "
                    "use the runtime of the release that wrote it",
                    version, KERNELC_BUNDLE_VERSION);
    Reader r = {bundle, bytes, bytes + HEADER_BYTES, bytes + size, KERNELC_OK};
    insist(&r, version, "there is no format version 0");
    read_body(&r);
    return r.status;
}

static void free_bundle(kernelc_bundle *bundle) {
    for (Owned *owned = bundle->owned, *next; owned; owned = next) next = owned->next, free(owned);
    pthread_mutex_destroy(&bundle->lock);
    free(bundle);
}

/* Takes `size` bytes from `file` if there is one, and otherwise from `bytes`. */
static kernelc_status open_bundle(FILE *file, const void *bytes, size_t size, kernelc_bundle **opened) {
    kernelc_bundle *bundle = calloc(1, sizeof *bundle);
    if (!bundle) return out_of_memory();
    pthread_mutex_init(&bundle->lock, NULL);
    char *copy = allocate(bundle, size);
    kernelc_status status = copy ? KERNELC_OK : out_of_memory();
    if (copy && !file) memcpy(copy, bytes, size);
    if (copy && file && fread(copy, 1, size, file) != size) status = fail(KERNELC_UNREADABLE, "the file ended early");
    if (status == KERNELC_OK) status = read_bundle(bundle, copy, size);
    if (status == KERNELC_OK) *opened = bundle;
    else free_bundle(bundle);
    return status;
}

kernelc_status kernelc_open_memory(const void *bytes, size_t size, kernelc_bundle **bundle) {
    *bundle = NULL;
    TRY(check_size(bytes, bytes ? size : 0));
    return open_bundle(NULL, bytes, size, bundle);
}

kernelc_status kernelc_open(const char *path, kernelc_bundle **bundle) {
    char header[HEADER_BYTES] = "";
    long size = -1;
    *bundle = NULL;
    FILE *file = fopen(path, "rbe");
    if (file && (fread(header, 1, sizeof header, file) || !ferror(file)) && !fseek(file, 0, SEEK_END))
        size = ftell(file);
    kernelc_status status = size < 0 || fseek(file, 0, SEEK_SET)
                                ? fail(KERNELC_UNREADABLE, "cannot read %s: %s", path, strerror(errno))
                                : check_size(header, (uint64_t)size);
    if (status == KERNELC_OK) status = open_bundle(file, NULL, (size_t)size, bundle);
    if (file) fclose(file);
    return status;
}
