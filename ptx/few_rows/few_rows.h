/* The headers of the family's main loops. */
#include "ptx/few_rows/arguments.h"
#include "ptx/few_rows/direct.h"
#include "ptx/few_rows/resident.h"
#include "ptx/few_rows/wide.h"
#include "ptx/few_rows/wide_ring.h"
