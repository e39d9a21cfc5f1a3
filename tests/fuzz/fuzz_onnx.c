/* An ONNX file: import, passes and plan. If the model loads and is small, two requests run, and each must
 * get the same bits alone as together.
 * Aims at: src/model */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    nd_string file = {(const char *)data, size};
    fuzz_model(fuzz_file(file), file);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    return size > room ? LLVMFuzzerMutate(data, room, room) : fuzz_mutate_protobuf(data, size, room, &seed);
}
