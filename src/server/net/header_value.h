/* src/server/net/header_value.h: the syntax that headers' values have in HTTP/1.1 and HTTP/2 alike. */
#pragma once

#include <strings.h>

#include "serving/format/bytes.h"

/* Without the spaces and tabs around it. */
nd_string bd_header_trim(nd_string value);

/* Cuts what comes before the first `separator` off *rest, and returns it trimmed. */
nd_string bd_header_cut(nd_string *rest, char separator);
