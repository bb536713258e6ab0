#include "gpulib_library_types.h"
