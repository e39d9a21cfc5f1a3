#include "model/graph/check.h"

#include <string.h>

/* One "name:kind" word of an operator's list of attributes. */
typedef struct declaration {
    const char *name;
    int length;
    char kind;
    bool is_required;
} declaration;

static bool next_declaration(const char **cursor, declaration *out)
{
    const char *colon = *cursor ? strchr(*cursor, ':') : NULL;
    if (!colon)
        return false;
    const char *name = *cursor + strspn(*cursor, " ");
    *out = (declaration){name, (int)(colon - name), colon[1], colon[2] == '!'};
    *cursor = colon + 2 + out->is_required;
    return true;
}

static bool declares(const declaration *declared, const char *name)
{
    return strncmp(declared->name, name, (size_t)declared->length) == 0 && !name[declared->length];
}

static bd_status check_kind(const bd_attribute *attribute, char kind, bd_error *err)
{
    static const struct {
        char kind;
        nd_dtype dtype;
        int rank;
        const char *words;
    } kinds[] = {
        {'i', ND_I64, 0, "an integer"},  {'I', ND_I64, 1, "a list of integers"},
        {'f', ND_F32, 0, "a float"},     {'F', ND_F32, 1, "a list of floats"},
        {'s', ND_STRING, 0, "a string"}, {'S', ND_STRING, 1, "a list of strings"},
    };
    const nd_array *value = &attribute->value;
    const char *wanted = kind == 'g' ? "a graph" : "a tensor";
    bool fits = (kind == 'g') == (attribute->graph != NULL);
    for (size_t i = 0; i < BD_COUNT(kinds); i++) {
        if (kinds[i].kind == kind) {
            wanted = kinds[i].words;
            fits = fits && value->dtype == kinds[i].dtype && value->shape.rank == kinds[i].rank;
        }
    }
    return fits ? BD_OK : bd_fail(err, BD_INVALID, "attribute '%s' must be %s", attribute->name, wanted);
}

static bd_status check_attributes(const bd_node_spec *spec, bd_error *err)
{
    declaration declared;
    for (size_t i = 0; i < spec->attribute_count; i++) {
        const bd_attribute *attribute = &spec->attributes[i];
        bool is_known = false;
        for (const char *cursor = spec->op->attributes; !is_known && next_declaration(&cursor, &declared);)
            is_known = declares(&declared, attribute->name);
        if (!is_known)
            return bd_fail(err, BD_UNSUPPORTED, "attribute '%s' is not supported", attribute->name);
        BD_TRY(check_kind(attribute, declared.kind, err));
    }
    for (const char *cursor = spec->op->attributes; next_declaration(&cursor, &declared);) {
        size_t found = 0;
        for (size_t i = 0; i < spec->attribute_count; i++)
            found += declares(&declared, spec->attributes[i].name);
        if (found > 1 || (found == 0 && declared.is_required))
            return bd_fail(err, BD_INVALID, "attribute '%.*s' is %s", declared.length, declared.name,
                           found ? "given twice" : "missing");
    }
    return BD_OK;
}

static bd_status check_count(const char *what, size_t count, bd_arity arity, bd_error *err)
{
    if (count < (size_t)arity.min)
        return bd_fail(err, BD_INVALID, "has %zu %s, but needs at least %d", count, what, arity.min);
    if (count > (size_t)arity.max)
        return bd_fail(err, BD_UNSUPPORTED, "has %zu %s, but at most %d are supported", count, what,
                       arity.max);
    return BD_OK;
}

static bd_status check_inputs(const bd_node_spec *spec, bd_error *err)
{
    const bd_operator *op = spec->op;
    size_t count = spec->input_count - spec->capture_count;
    BD_TRY(check_count("inputs", count, op->inputs, err));

    /* A variadic list has no optional entries. Loop's does, and its family checks for itself. */
    bool takes_sequences = op->flags & BD_OP_SEQUENCES;
    size_t required = op->inputs.max == BD_VARIADIC && !takes_sequences ? count : (size_t)op->inputs.min;
    for (size_t i = 0; i < count; i++) {
        const bd_value *input = spec->inputs[i];
        if (!input && i < required)
            return bd_fail(err, BD_INVALID, "input %zu is left out, but it is not optional", i);
        if (input && input->is_sequence && !takes_sequences)
            return bd_fail(err, BD_INVALID, "input '%s' is a sequence, not a tensor", input->name);
    }
    const bd_value *first = count ? spec->inputs[0] : NULL;
    if (first && !(op->dtypes & ND_TYPE(first->dtype)))
        return bd_fail(err, BD_UNSUPPORTED, "type %s of input '%s' is not supported",
                       nd_dtype_name(first->dtype), first->name);
    return BD_OK;
}

bd_status bd_node_spec_check(const bd_node_spec *spec, bd_error *err)
{
    BD_TRY(check_inputs(spec, err));
    BD_TRY(check_count("outputs", spec->output_count, bd_outputs_of(spec->op), err));
    return check_attributes(spec, err);
}
