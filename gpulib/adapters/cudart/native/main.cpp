// Lets Python call a program's main(), and get control back from its exit().
// The program is linked with --wrap=exit, which sends its calls of exit() here.

#include <csetjmp>

int main(int count, char** arguments);
extern "C" [[noreturn]] void __real_exit(int status);

static std::jmp_buf start;
static thread_local bool is_main_thread = false;
static int exit_status;

extern "C" void __wrap_exit(int status) {
  if (!is_main_thread) __real_exit(status);
  exit_status = status;
  std::longjmp(start, 1);
}

extern "C" __attribute__((visibility("default"))) int gpulib_main(int count, char** arguments) {
  is_main_thread = true;
  if (!setjmp(start)) exit_status = main(count, arguments);
  is_main_thread = false;
  return exit_status;
}
