/* Candidates leave a heap best first, so a low limit sorts few of them. Each is compared with the boxes that
 * were kept, a vector of them at a time. */
#include <math.h>
#include <string.h>

#include "core/nn/vision/kernels.h"
#include "core/nn/vision/vision.h"
#include "core/ops/create.h"
#include "core/profiler/record.h"

enum {
    WORK_PER_COMPARISON = 12,
    WORK_PER_CANDIDATE = 200,
};

typedef struct selection {
    const nd_suppression *rule;
    int64_t count;                /* of an image's boxes */
    uint64_t *heap;               /* the score's rank in the upper half, and the position, inverted */
    float *kept[ND_BOX_MEASURES]; /* those of this class that can overlap another */
    nd_array *rows;               /* the results so far, and room for more */
    int64_t found;
} selection;

static uint64_t candidate(float score, int64_t position)
{
    uint32_t bits;
    score += 0.0F; /* -0 ties with 0 */
    memcpy(&bits, &score, sizeof bits);
    uint32_t rank = isnan(score) ? 0 : bits ^ (-(bits >> 31) | 1U << 31);
    return (uint64_t)rank << 32 | (UINT32_MAX - (uint32_t)position);
}

static void sift_down(uint64_t *heap, int64_t count, int64_t at, uint64_t entry)
{
    for (int64_t child = 2 * at + 1; child < count; at = child, child = 2 * child + 1) {
        child += child + 1 < count && heap[child + 1] > heap[child];
        if (heap[child] < entry)
            break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

static int64_t gather_candidates(const selection *s, const float *scores)
{
    int64_t count = 0;
    for (int64_t i = 0; i < s->count; i++)
        if (!s->rule->has_floor || scores[i] > s->rule->floor)
            s->heap[count++] = candidate(scores[i], i);
    for (int64_t at = count / 2; at-- > 0;)
        sift_down(s->heap, count, at, s->heap[at]);
    return count;
}

static void measure(const float *given, bool is_centred, float *box)
{
    for (int axis = 0; axis < 2; axis++) {
        float a = given[axis], b = given[2 + axis];
        box[ND_TOP + axis] = is_centred ? a - b / 2 : BD_MIN(a, b);
        box[ND_BOTTOM + axis] = is_centred ? a + b / 2 : a < b ? b : a;
    }
    box[ND_AREA] = (box[ND_BOTTOM] - box[ND_TOP]) * (box[ND_RIGHT] - box[ND_LEFT]);
}

static bd_status spend(double work, nd_context *ctx)
{
    nd_allowance *allowance = ctx->allowance;
    if (work > allowance->work)
        return bd_fail(ctx->err, BD_TOO_LARGE,
                       "comparing the boxes needs more than the %.2g operations that a request may take; "
                       "send fewer, or raise the score threshold",
                       allowance->spent_work + allowance->work);
    allowance->work -= work;
    allowance->spent_work += work;
    return nd_check_cancelled(ctx);
}

static bd_status make_room(selection *s, nd_context *ctx)
{
    if (s->found < s->rows->shape.dims[0])
        return BD_OK;
    int64_t allowed = (int64_t)(ctx->allowance->bytes / (3 * sizeof(int64_t)));
    if (s->found >= allowed)
        return bd_fail(ctx->err, BD_TOO_LARGE,
                       "the boxes that are kept would take more than the %zu bytes allowed",
                       ctx->allowance->bytes);
    nd_array larger;
    BD_TRY(nd_empty(ND_I64, ND_SHAPE(BD_MIN(2 * s->found + 256, allowed), 3), ND_C, &larger, ctx));
    memcpy(larger.data, s->rows->data, (size_t)s->found * 3 * sizeof(int64_t));
    nd_release(s->rows);
    *s->rows = larger;
    return BD_OK;
}

static bd_status select_class(selection *s, const float *boxes, const float *scores, int64_t image,
                              int64_t class, nd_context *ctx)
{
    const nd_vision_kernels *kernels = nd_vision_current();
    int64_t left = gather_candidates(s, scores), chosen = 0, solid = 0;
    while (left > 0 && chosen < s->rule->limit) {
        int64_t position = UINT32_MAX - (uint32_t)s->heap[0];
        left--;
        sift_down(s->heap, left, 0, s->heap[left]);
        float box[ND_BOX_MEASURES];
        measure(boxes + 4 * position, s->rule->is_centred, box);
        int64_t rivals = box[ND_AREA] > 0 ? solid : 0;
        int64_t passed = kernels->find_overlap(s->kept, rivals, box, s->rule->overlap);
        BD_TRY(spend(WORK_PER_CANDIDATE + WORK_PER_COMPARISON * (double)passed, ctx));
        if (passed < rivals)
            continue;
        for (int i = 0; i < ND_BOX_MEASURES; i++)
            s->kept[i][solid] = box[i];
        solid += box[ND_AREA] > 0;
        chosen++;
        BD_TRY(make_room(s, ctx));
        memcpy((int64_t *)s->rows->data + 3 * s->found++, (int64_t[]){image, class, position},
               3 * sizeof(int64_t));
    }
    return BD_OK;
}

static bd_status suppress(const nd_array *boxes, const nd_array *scores, const nd_suppression *rule,
                          nd_array *out, nd_context *ctx)
{
    int64_t classes = scores->shape.dims[1], count = scores->shape.dims[2];
    if (count > UINT32_MAX)
        return bd_fail(ctx->err, BD_TOO_LARGE, "an image may have at most 2^32 - 1 boxes");
    BD_TRY(nd_empty(ND_I64, ND_SHAPE(0, 3), ND_C, out, ctx));
    if (nd_count(scores) == 0 || rule->limit <= 0)
        return BD_OK;
    int64_t most = BD_MIN(rule->limit, count);
    ND_AUTO heap = {0};
    ND_AUTO kept = {0};
    BD_TRY(nd_empty(ND_U64, ND_SHAPE(count), ND_C, &heap, ctx));
    BD_TRY(nd_empty(ND_F32, ND_SHAPE(ND_BOX_MEASURES, most), ND_C, &kept, ctx));
    selection s = {rule, count, heap.data, .rows = out};
    for (int i = 0; i < ND_BOX_MEASURES; i++)
        s.kept[i] = (float *)kept.data + i * most;
    for (int64_t row = 0; row < scores->shape.dims[0] * classes; row++)
        BD_TRY(select_class(&s, (const float *)boxes->data + row / classes * count * 4,
                            (const float *)scores->data + row * count, row / classes, row % classes, ctx));
    out->shape.dims[0] = s.found;
    return BD_OK;
}

bd_status nd_suppress(const nd_array *boxes, const nd_array *scores, const nd_suppression *rule,
                      nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(suppress(boxes, scores, rule, out, ctx), ctx, "vision", "suppress",
                       .in = {boxes, scores}, .out = out);
}
