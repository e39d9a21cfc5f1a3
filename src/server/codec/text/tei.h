/* src/server/codec/text/tei.h: what the reader and the writer of Text Embeddings Inference's API share. */
#pragma once

#include "serving/tasks/text_call.h"

/* A request's style. */
enum {
    BD_TEI_LIST = 1 << 0,       /* "inputs" is a list of strings */
    BD_TEI_LISTS = 1 << 1,      /* it is a list of lists of strings */
    BD_TEI_SIMILARITY = 1 << 2, /* it is an object, and the source sentence is the last text */
    BD_TEI_PARAMETERS = 1 << 3, /* the body has "parameters", as those for Hugging Face's own API do */
    BD_TEI_SCORES = 1 << 4,     /* "raw_scores" is false */
    BD_TEI_LONE = 1 << 5,       /* the reply is one text's list, and not a list of such */
};

#define BD_TEI_IF_SEVERAL "so put /models/NAME before it"

size_t bd_tei_reply_size(const bd_text_request *request);
BD_MUST_USE bd_status bd_tei_write(const bd_text_request *request, const bd_text_answer *answer,
                                   bd_bytes *out, bd_error *err);
