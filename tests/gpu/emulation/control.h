/* tests/gpu/emulation/control.h: what a test can count and break in the emulation. The emulated module
 * exports both functions, for dlsym. Safe from any thread. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EMULATION_COUNTS(X)                                                                                  \
    X(kernels)  /* launches of the module's own */                                                           \
    X(products) /* calls of cuBLAS */                                                                        \
    X(uploads)                                                                                               \
    X(uploaded_bytes)                                                                                        \
    X(overlapped_uploads) /* those queued while another stream of the device had launches to finish */       \
    X(downloads)                                                                                             \
    X(downloaded_bytes)                                                                                      \
    X(pageable_copies) /* uploads and downloads whose host side was not pinned */                            \
    X(allocations)                                                                                           \
    X(waits)        /* of the host for a stream */                                                           \
    X(device_bytes) /* this and the rest are what there is now */                                            \
    X(pinned_bytes)                                                                                          \
    X(streams)                                                                                               \
    X(events)

typedef struct emulation_counts {
#define EMULATION_FIELD(name) int64_t name;
    EMULATION_COUNTS(EMULATION_FIELD)
} emulation_counts;

emulation_counts emulation_count(void);

/* Changes settings, written "name=value,name=value". The variable BATCHD_EMULATION gives the first ones.
 *
 *   devices=N      how many there are (1)
 *   capability=N   their compute capability times ten (90)
 *   memory=N       the bytes that each has (8 GiB)
 *   fail_alloc=N   the Nth device allocation from now fails, once
 *   lose_after=N   the device of the Nth launch from now is lost for good when that launch runs
 *   lost=1         every device is lost
 *   wrong=1        cuBLAS's products come out half as large again
 *   delay_us=N     each launch makes the wait for it that much longer, during which other threads go on
 *   report=FILE    gets the counts as a JSON object after each wait, for tests in another process
 *   control=FILE   holds more settings, which are applied at a wait or an allocation whenever they changed */
void emulation_set(const char *text);

#ifdef __cplusplus
}
#endif
