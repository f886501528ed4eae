/* NumPy's .npy is a magic string, a version, a Python dict as text, and the elements. A .npz is a zip of those. */
#ifndef FORMATS_NPY_H
#define FORMATS_NPY_H

#include "client/formats/loader.h"
#include "client/formats/saver.h"

bool npy_matches(const char *start, size_t n);
/* Also refuses a file that is known to end before its data does. */
td_code npy_header_read(stored_tensor *out, source *from, td_status *st);
/* Refuses a dtype that NumPy does not have. */
td_code npy_check_dtype(td_dtype dtype, td_status *st);
td_code npy_write(sink *to, const td_data *data, td_status *st);

td_code npy_load(td_handle **out, loader *l, source *from, td_status *st);
td_code npy_save(const saver *s, td_status *st);
td_code npz_load(td_handle **out, loader *l, source *from, td_status *st);
td_code npz_save(const saver *s, td_status *st);

#endif
