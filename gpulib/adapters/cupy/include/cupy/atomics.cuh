// The one header has this part too.
#include <cupy/carray.cuh>
