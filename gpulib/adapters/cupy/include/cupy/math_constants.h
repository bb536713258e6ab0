// CUDA's own header has these, and more.
#include <math_constants.h>
