/* src/serving/text_settings/sentencepiece.h: reads a SentencePiece model as transformers does. Safe from any
 * thread. */
#pragma once

#include "serving/format/bytes.h"
#include "serving/text_settings/tokenizer_classes.h"

/* Writes a tokenizer.json with its character map, and its vocabulary in the order of arguments->class. Sets
 * arguments->unknown_id. `controls` gets its control tokens, each ended by a zero. */
BD_MUST_USE bd_status bd_sentencepiece_convert(nd_string file, bd_class_arguments *arguments, bd_bytes *json,
                                               bd_bytes *controls, bd_error *err);
