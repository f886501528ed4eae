/* Compiles only if the daemon's own declarations of the CUDA driver agree with cuda.h. */
#define SAME_VALUE(name, value) _Static_assert((name) == (value), #name);
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define SAME_TYPE(result, name, parameters)                                                                            \
    _Static_assert(_Generic(&name, result(*) parameters : 1, default : 0), #name);
/* NOLINTEND(bugprone-macro-parentheses) */

#include <cuda.h>

/* The header turns a name into its current symbol. For this one, the first serves as well and older drivers have it. */
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);

#include "proto/cuda_api.h"

#define SPELL(name) #name
#define SAME_FUNCTION(name, suffix, parameters)                                                                        \
    SAME_TYPE(CUresult, name, parameters)                                                                              \
    _Static_assert(__builtin_strcmp(SPELL(name), #name #suffix) == 0, #name);
#define SAME_PLACE(ours, member, theirs, their_member)                                                                 \
    _Static_assert(sizeof(ours) == sizeof(theirs) && offsetof(ours, member) == offsetof(theirs, their_member), #member);

CUDA_CONSTANTS(SAME_VALUE)
CUDA_FUNCTIONS(SAME_FUNCTION)
SAME_PLACE(cuda_uuid, bytes, CUuuid, bytes)
SAME_PLACE(cuda_location, id, CUmemLocation, id)
SAME_PLACE(cuda_access, flags, CUmemAccessDesc, flags)
SAME_PLACE(cuda_allocation_properties, requested_handle_types, CUmemAllocationProp, requestedHandleTypes)
SAME_PLACE(cuda_allocation_properties, location, CUmemAllocationProp, location)
SAME_PLACE(cuda_allocation_properties, flags, CUmemAllocationProp, allocFlags)
