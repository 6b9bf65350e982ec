#include "core/error.h"
#include "tests/fuzz/fuzz.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    lockstep::test::fuzz({reinterpret_cast<const char*>(data), size});
  } catch (const lockstep::InputError& refusal) {
    lockstep::require(refusal.what()[0] != '\0', "a refusal has no message");
  }
  return 0;
}
