/* What the targets for models' files share. */
#include "model/model.h"
#include "core/memory/allocator.h"
#include "core/ops/create.h"
#include "fuzz.h"
#include "model/graph/load_memory.h"
#include "serving/infer/sample.h"
#include "serving/infer/tensor_binary.h"

enum {
    MEMBERS = 2,
    MOST_PORTS = 16,
    INPUT_BYTES = 256 << 10,
    LOAD_BYTES = 256 << 20,
    RUN_BYTES = 4 << 20,
    MOST_WORK = 20 * 1000 * 1000,
    LOOP_STEPS = 2000,
};

/* False if the request would be too large, or the model does not take it. */
static bool make_request(bd_model *model, int64_t extent, bd_reservation *memory, bd_infer *infer)
{
    bd_error err;
    bd_cost cost;
    bd_step_info *steps = calloc(bd_model_step_count(model) + 1, sizeof *steps);
    require_ok(bd_infer_init(infer, bd_model_signature(model), memory, &err), err);
    bool is_taken = bd_sample_fill(infer, extent, &err) == BD_OK &&
                    bd_model_estimate(model, infer->inputs, &cost, &err) == BD_OK &&
                    bd_model_describe(model, infer->inputs, steps, &err) == BD_OK;
    free(steps);
    if (!is_taken)
        fuzz_check_refusal(&err);
    return is_taken && cost.work <= MOST_WORK;
}

/* Adds each member's status and outputs to its answer, which also reads every byte of them. */
static void run(bd_model *model, const bd_infer *requests, size_t count, bd_bytes *answers)
{
    const bd_signature *signature = bd_model_signature(model);
    nd_stack inputs[MOST_PORTS] = {0}, outputs[MOST_PORTS] = {0};
    bd_error errors[MEMBERS];
    for (size_t i = 0; i < signature->input_count; i++) {
        const nd_array *arrays[] = {&requests[0].inputs[i], &requests[count - 1].inputs[i]};
        require_ok(nd_stack_join(arrays, count, &inputs[i], ND_HOST(errors)), *errors);
    }
    const nd_caller seeded[MEMBERS] = {{.random.has_seed = true}, {.random.has_seed = true}};
    bd_model_run(model, inputs, count, seeded, outputs, (bd_error *[]){&errors[0], &errors[1]});
    for (size_t member = 0; member < count; member++) {
        bd_bytes_signed(&answers[member], errors[member].status);
        if (errors[member].status != BD_OK)
            fuzz_check_refusal(&errors[member]);
        for (size_t i = 0; errors[member].status == BD_OK && i < signature->output_count; i++) {
            ND_AUTO output = nd_stack_member(&outputs[i], member);
            require(output.dtype == signature->outputs[i].dtype, "output %zu", i);
            bd_bytes_text(&answers[member], nd_shape_text(&output.shape).text);
            bd_binary_write(&answers[member], &output);
        }
    }
    for (size_t i = 0; i < MOST_PORTS; i++) {
        nd_stack_release(&inputs[i]);
        nd_stack_release(&outputs[i]);
    }
}

static void try_requests(bd_model *model, nd_string file)
{
    static const int64_t extents[] = {1, 2, 3, 4, 5, 6, 8, 16};
    unsigned state = fuzz_hash(file);
    bd_budget budget = BD_BUDGET(INPUT_BYTES);
    bd_reservation memory = {&budget};
    bd_infer requests[MEMBERS] = {0};
    bd_bytes alone[MEMBERS] = {0}, together[MEMBERS] = {0};
    size_t count = 0;
    for (size_t tries = 0; count < MEMBERS && tries < 2 * MEMBERS; tries++) {
        if (make_request(model, extents[fuzz_pick(&state, BD_COUNT(extents))], &memory, &requests[count]))
            count++;
        else
            bd_infer_release(&requests[count]);
    }
    if (count)
        run(model, requests, count, together);
    for (size_t i = 0; i < count; i++) {
        run(model, &requests[i], 1, &alone[i]);
        require(fuzz_equal(fuzz_view(&alone[i]), fuzz_view(&together[i])), "alone: %.*s\ntogether: %.*s",
                SHOW(fuzz_view(&alone[i])), SHOW(fuzz_view(&together[i])));
        bd_bytes_release(&alone[i]);
        bd_bytes_release(&together[i]);
        bd_infer_release(&requests[i]);
    }
}

void fuzz_model(const char *path, nd_string file)
{
    bd_model_options options = {
        .name = "model", .request_bytes = RUN_BYTES, .loop_steps = LOOP_STEPS, .request_work = 1e10};
    bd_model *model = NULL;
    bd_error err;
    bd_load_limit_reservations(LOAD_BYTES);
    if (bd_model_load(path, &options, &model, &err) != BD_OK)
        fuzz_check_refusal(&err);
    else if (bd_model_signature(model)->input_count <= MOST_PORTS &&
             bd_model_signature(model)->output_count <= MOST_PORTS)
        try_requests(model, file);
    bd_model_free(model);
    require(nd_allocator_read_stats().live_blocks == 0, "a buffer is left");
}
