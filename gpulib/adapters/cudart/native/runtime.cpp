// The CUDA runtime's functions, each of which hands its name and its arguments to `calls.py`.
// `functions.inc` is generated: it has FUNCTION(name) for each that NVIDIA's library exports.

#include <dlfcn.h>

#include <cstdint>
#include <cstring>
#include <stdexcept>

using Word = uint64_t;

// By this section, `prebuilt.py` knows a library that was built for the emulator.
__attribute__((used, section(".gpulib"))) static const char MARK = 1;

// Python's functions are looked up, so that a program with no Python still gets the message below.
#define FIND(name) [] { static void* const found = dlsym(RTLD_DEFAULT, #name); return found; }()

template <typename Result = void*, typename... Arguments>
static Result python(void* address, Arguments... arguments) {
  auto function = reinterpret_cast<Result (*)(Arguments...)>(address);
  return function ? function(arguments...) : Result();
}

extern "C" Word gpulib_call(const char* name, const Word* words) {
  const Word UNLOADING = 4, UNKNOWN = 999;  // cudaErrorCudartUnloading, cudaErrorUnknown
  static bool was_served = false;
  if (python<int>(FIND(Py_IsInitialized))) {
    int state = python<int>(FIND(PyGILState_Ensure));
    Word result = UNKNOWN;
    if (void* call = python(FIND(PySys_GetObject), "gpulib_cudart")) {
      was_served = true;
      using Call = void* (*)(void*, const char*, ...);
      auto call_function = reinterpret_cast<Call>(FIND(PyObject_CallFunction));
      if (void* returned = call_function(call, "sK", name, words)) {
        result = python<Word>(FIND(PyLong_AsUnsignedLongLong), returned);
        python(FIND(Py_DecRef), returned);
      } else {  // Only Ctrl-C gets here. Python raises it again once the C++ has returned.
        python(FIND(PyErr_Clear));
        python(FIND(PyErr_SetInterrupt));
      }
    }
    python(FIND(PyGILState_Release), state);
    if (was_served) return result;
  }
  if (was_served) return UNLOADING;  // a destructor, after Python has shut down
  // Kernels are registered while the library loads, where an exception would end the process.
  if (std::strstr(name, "egister") && name[0] == '_') return 0;
  throw std::runtime_error(
      "this library was built for gpulib's emulator, and runs only under `gpulib run`, "
      "`pytest --gpulib` or isolate() on the cpu back end. For a GPU, build it again without gpulib.");
}

// All of the runtime's arguments travel as integers do, and a dim3 as two of them. A function that
// has fewer than these gets whatever the other registers and the stack hold, and ignores that.
// Each is weak, since a program may have its own of that name.
#define FUNCTION(name)                                                                           \
  extern "C" __attribute__((weak)) Word name(Word a, Word b, Word c, Word d, Word e, Word f,     \
                                             Word g, Word h, Word i, Word j, Word k, Word l) {   \
    const Word words[] = {a, b, c, d, e, f, g, h, i, j, k, l};                                   \
    return gpulib_call(#name, words);                                                            \
  }
#include "functions.inc"
