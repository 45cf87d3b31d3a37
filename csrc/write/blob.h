/* Writing a large payload: raw, or in compressed chunks where that pays. */
#ifndef DLS_BLOB_H
#define DLS_BLOB_H

#include "write/encoder.h"
#include "write/output.h"

bool dls_blob_write(const dls_blob *blob, bool may_compress, dls_output *output,
                    dls_codec *codec) DLS_CHECKED;

#endif
