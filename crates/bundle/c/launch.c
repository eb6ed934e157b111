/* ---- A call: checking its arguments, and launching each of its kernels as the first variant that suits. ---- */

static kernelc_status check_open(const kernelc_bundle *bundle) {
    return bundle ? KERNELC_OK : fail(KERNELC_BAD_ARGUMENT, "the bundle is NULL");
}

static kernelc_status choose_target(const kernelc_bundle *bundle, kernelc_queue queue, const Target **chosen) {
    *chosen = NULL;
    TRY(check_open(bundle));
    return queue.is_cuda ? choose_gpu_target(bundle, chosen) : choose_cpu_target(bundle, chosen);
}

static kernelc_status load_variant(kernelc_bundle *bundle, kernelc_queue queue, Variant *variant) {
    return queue.is_cuda ? load_on_gpu(bundle, variant) : load_on_cpu(bundle, variant);
}

kernelc_status kernelc_load(kernelc_bundle *bundle, kernelc_queue queue) {
    const Target *target;
    TRY(choose_target(bundle, queue, &target));
    for (uint32_t step = 0; step < bundle->step_count; step++)
        for (uint32_t index = 0; index < target->steps[step].variant_count; index++)
            TRY(load_variant(bundle, queue, &target->steps[step].variants[index]));
    return KERNELC_OK;
}

static void unload_variant(Variant *variant) {
    if (variant->image) munmap(variant->image, variant->binary.size);
    if (variant->modules && find_gpu() == KERNELC_OK && module_of(variant))
        driver.cuModuleUnload(module_of(variant)->handle);
}

void kernelc_close(kernelc_bundle *bundle) {
    if (!bundle) return;
    for (Target *target = bundle->targets; target < bundle->targets + bundle->target_count; target++)
        for (uint32_t step = 0; step < bundle->step_count; step++)
            for (uint32_t index = 0; index < target->steps[step].variant_count; index++)
                unload_variant(&target->steps[step].variants[index]);
    free_bundle(bundle);
}

kernelc_status kernelc_expect(const kernelc_bundle *bundle, uint64_t interface_id) {
    TRY(check_open(bundle));
    if (bundle->interface_id == interface_id) return KERNELC_OK;
    return fail(KERNELC_BAD_ARGUMENT,
                "this bundle of %s is not the one that the header was written for: its "
                "parameters, constants or grid differ",
                bundle->name);
}

static kernelc_status check_arguments(const kernelc_bundle *bundle, const uint64_t *arguments, size_t count) {
    TRY(check_open(bundle));
    if (count != bundle->parameter_count)
        return fail(KERNELC_BAD_ARGUMENT, "%s takes %" PRIu32 " arguments, not %zu", bundle->name,
                    bundle->parameter_count, count);
    for (size_t index = 0; index < count; index++) {
        const Parameter *parameter = &bundle->parameters[index];
        if (arguments[index] > mask_of(parameter->width))
            return fail(KERNELC_BAD_ARGUMENT, "%s: argument '%s' has more bits than %s", bundle->name,
                        parameter->about.name, parameter->about.type);
    }
    return KERNELC_OK;
}

/* As `evaluate`, for a program whose requirements are the caller's to meet. */
static kernelc_status evaluate_or_refuse(const kernelc_bundle *bundle, Evaluation *e, const Program *program,
                                         const uint64_t *arguments, const uint32_t *grid) {
    static const uint32_t no_grid[3] = {0};
    TRY(evaluate(e, program, arguments, grid ? grid : no_grid));
    if (!e->unmet) return KERNELC_OK;
    end_evaluation(e);
    return fail(KERNELC_BAD_ARGUMENT, "%s: %s", bundle->name, bundle->messages[e->unmet->b]);
}

kernelc_status kernelc_tensor_bytes(const kernelc_bundle *bundle, size_t index, const uint64_t *arguments, size_t count,
                                    uint64_t *bytes) {
    Evaluation e;
    TRY(check_arguments(bundle, arguments, count));
    if (index >= count || !bundle->parameters[index].about.has_shape)
        return fail(KERNELC_BAD_ARGUMENT, "%s: parameter %zu has no shape", bundle->name, index);
    const Program *size = &bundle->parameters[index].size;
    TRY(evaluate_or_refuse(bundle, &e, size, arguments, NULL));
    *bytes = bits_at(&e, size->node_count - 1);
    end_evaluation(&e);
    return KERNELC_OK;
}

static kernelc_status read_grid(const kernelc_bundle *bundle, const Step *step, const Evaluation *call, bool on_gpu,
                                uint32_t *grid) {
    for (int axis = 0; axis < 3; axis++) {
        uint64_t extent = bits_at(call, step->grid[axis]), limit = on_gpu && axis ? 65535 : INT32_MAX;
        if (extent > limit)
            return fail(KERNELC_BAD_ARGUMENT, "%s: axis %d of the grid is %" PRId64 "; it must be from 0 to %" PRIu64,
                        bundle->name, axis, (int64_t)extent, limit);
        grid[axis] = (uint32_t)extent;
    }
    if ((Wide)grid[0] * grid[1] * grid[2] <= INT64_MAX) return KERNELC_OK;
    return fail(KERNELC_BAD_ARGUMENT, "%s: the grid has more than 2^63 programs", bundle->name);
}

static kernelc_status launch_step(kernelc_bundle *bundle, kernelc_queue queue, const Step *step, const Choice *choice,
                                  uint32_t *grid, const uint64_t *call_arguments) {
    uint64_t arguments[MAX_ARGUMENTS];
    EncodedMap maps[MAX_TENSOR_MAPS];
    if (!grid[0] || !grid[1] || !grid[2]) return KERNELC_OK;
    for (uint32_t index = 0; index < step->argument_count; index++)
        arguments[index] = call_arguments[step->arguments[index]];
    for (Variant *variant = choice->variants; variant < choice->variants + choice->variant_count; variant++) {
        Evaluation e;
        TRY(evaluate(&e, &variant->program, arguments, grid));
        bool suits = !e.unmet;
        for (uint32_t index = 0; suits && index < variant->map_count; index++)
            suits = encode_map(&variant->maps[index], &e, &maps[index]);
        end_evaluation(&e);
        if (!suits) continue;
        TRY(load_variant(bundle, queue, variant));
        *last_variant = 0, strncat(last_variant, variant->description, sizeof last_variant - 1);
        if (queue.is_cuda) return launch_on_gpu(variant, queue.stream, grid, arguments, step->argument_count, maps);
        return launch_on_cpu(variant, grid, arguments);
    }
    return fail(KERNELC_DAMAGED, "the bundle is damaged: %s has no general variant", bundle->name);
}

kernelc_status kernelc_launch(kernelc_bundle *bundle, kernelc_queue queue, const uint32_t *grid,
                              const uint64_t *arguments, size_t count) {
    const Target *target;
    Evaluation call;
    uint32_t extents[3];
    TRY(check_arguments(bundle, arguments, count));
    if (!grid != !bundle->takes_grid)
        return fail(KERNELC_BAD_ARGUMENT, "%s %s", bundle->name, grid ? "computes its own grid" : "needs a grid");
    TRY(choose_target(bundle, queue, &target));
    TRY(evaluate_or_refuse(bundle, &call, &bundle->program, arguments, grid));
    kernelc_status status = KERNELC_OK;
    /* The first pass only checks, so that no kernel runs if a later one is refused. */
    for (int is_launching = 0; is_launching < 2; is_launching++) {
        for (uint32_t index = 0; index < bundle->step_count && status == KERNELC_OK; index++) {
            status = read_grid(bundle, &bundle->steps[index], &call, queue.is_cuda, extents);
            if (is_launching)
                status = launch_step(bundle, queue, &bundle->steps[index], &target->steps[index], extents, arguments);
        }
    }
    end_evaluation(&call);
    return status;
}
