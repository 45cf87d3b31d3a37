/* What the fuzz targets share. */
#ifndef DLS_FUZZ_H
#define DLS_FUZZ_H

#include <stdio.h>
#include <stdlib.h>

#include "view/kinds.h"

/* libFuzzer saves the input when the program aborts. */
#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0                                                                         \
                 : ((void)fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition),  \
                    abort()))

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Each reads in every way that the core has, and requires the ways to agree. `key` picks the
 * patches and windows. */
void read_record(const dls_record *record, uint64_t key, dls_scratch *scratch);
void read_view(dls_view *view, uint64_t key);

#endif
