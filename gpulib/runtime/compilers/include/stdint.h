// libcu++ declares the same names under NVRTC, and the two must agree.
#pragma once
#include <cuda/std/cstdint>
