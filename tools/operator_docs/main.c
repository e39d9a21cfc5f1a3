/* Prints docs/operators.md from the operator table. */
#include <stdio.h>
#include <string.h>

#include "model/ops/table.h"

static const char preface[] =
    "<!-- Generated: build/tools/operator_docs/operator_docs > docs/operators.md -->\n"
    "# Operators\n"
    "\n"
    "A model that needs an operator, an attribute or a type that is not listed here is refused at load,\n"
    "with its name.\n"
    "\n"
    "- **Since** is the first opset that a row serves. It serves every later one, up to the next row of\n"
    "  the same operator.\n"
    "- **Types** are those of the first input. *Floats* are FP32 and FP64, and *integers* are signed and\n"
    "  unsigned, of 8 to 64 bits. FP16 and BF16 are accepted wherever FP32 is, and computed as FP32.\n"
    "- **Batching** says how the requests of a batch share the step. *Stacked*: one call for those whose\n"
    "  trailing axes agree, when the leading axes are independent. *Ragged*: one call whatever their\n"
    "  shapes. *Free*: nothing is computed for a request. *Alone*: a call for each request.\n"
    "\n"
    "Tensors have at most 8 axes. [Extra operators](extra-operators.md) defines those of `ai.batchd`.\n";

static const char *domain_of(const bd_operator *op)
{
    return op->domain ? op->domain : "ai.onnx";
}

/* ONNX's own domain first, then by domain, name and opset. */
static int compare(const void *a, const void *b)
{
    const bd_operator *left = a;
    const bd_operator *right = b;
    int order = strcmp(left->domain ? left->domain : "", right->domain ? right->domain : "");
    if (order == 0)
        order = strcmp(left->name, right->name);
    return order ? order : left->since_opset - right->since_opset;
}

static void print_types(uint32_t dtypes)
{
    static const struct {
        uint32_t dtypes;
        const char *name;
    } groups[] = {
        {ND_NUMBERS | ND_TYPE(ND_BOOL) | ND_TYPE(ND_STRING), "any"},
        {ND_FLOATS, "floats"},
        {ND_INTEGERS, "integers"},
        {ND_SIGNED, "signed integers"},
    };
    const char *separator = "";
    dtypes &= ~(ND_TYPE(ND_F16) | ND_TYPE(ND_BF16));
    for (size_t i = 0; i < BD_COUNT(groups); i++) {
        if ((dtypes & groups[i].dtypes) == groups[i].dtypes) {
            printf("%s%s", separator, groups[i].name);
            dtypes &= ~groups[i].dtypes;
            separator = ", ";
        }
    }
    for (; dtypes; dtypes &= dtypes - 1, separator = ", ")
        printf("%s%s", separator, nd_dtype_name(__builtin_ctz(dtypes)));
}

/* The names in a list such as "axis:i perm:I". */
static void print_attributes(const char *list)
{
    for (const char *separator = ""; list && *list; separator = ", ") {
        printf("%s%.*s", separator, (int)strcspn(list, ":"), list);
        list += strcspn(list, " ");
        list += strspn(list, " ");
    }
}

static const char *batching_of(const bd_operator *op)
{
    /* Those that a pass expands into others, which stack, are kept from being folded until then. */
    if ((op->flags & BD_OP_RANDOM) && !op->run && !op->compute)
        return "stacked";
    if (((op->flags & (BD_OP_RESHAPES | BD_OP_READS_SHAPE)) && !(op->flags & BD_OP_RANDOM)) ||
        (!op->run && !op->compute))
        return "free";
    if (op->run_ragged)
        return "ragged";
    return op->stacking || op->branch ? "stacked" : "alone";
}

static void print_row(const bd_operator *op)
{
    printf("| %s | %d | ", op->name, op->since_opset ? op->since_opset : 1);
    print_types(op->dtypes);
    printf(" | ");
    print_attributes(op->attributes);
    printf(" | %s | %s |\n", batching_of(op), op->note ? op->note : "");
}

int main(void)
{
    size_t count = 0;
    while (bd_operator_at(count))
        count++;
    BD_AUTO_FREE bd_operator *sorted = calloc(count + 1, sizeof *sorted);
    if (!sorted)
        return EXIT_FAILURE;
    for (size_t i = 0; i < count; i++)
        sorted[i] = *bd_operator_at(i);
    qsort(sorted, count, sizeof *sorted, compare);

    printf("%s", preface);
    for (size_t i = 0; i < count; i++) {
        const char *domain = domain_of(&sorted[i]);
        if (strcmp(domain, BD_INTERNAL_DOMAIN) == 0)
            continue;
        if (i == 0 || strcmp(domain, domain_of(&sorted[i - 1])) != 0)
            printf("\n## %s\n\n| Operator | Since | Types | Attributes | Batching | Notes |\n"
                   "|---|---|---|---|---|---|\n",
                   domain);
        print_row(&sorted[i]);
    }
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
