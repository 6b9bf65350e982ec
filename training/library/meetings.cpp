#include "training/library/meetings.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/io/checksum.h"

namespace lockstep {
namespace {

std::string describe_mismatch(World& world, std::string_view purpose) {
  const std::vector<std::string> all = world.all_gather(purpose);
  const auto other = std::ranges::find_if(all, [&](const std::string& own) { return own != all.front(); });
  const std::string difference =
      other == all.end()
          ? fmt::format("the ranks have come to {} with different arguments", purpose)
          : fmt::format("rank 0 has come to {}, and rank {} to {}", all.front(), other - all.begin(), *other);
  return difference + ". The ranks share the model, so all must make the same calls to it";
}

}  // namespace

std::string failure_of(std::string_view what, FunctionRef<void()> code) {
  try {
    code();
    return {};
  } catch (const std::exception& error) {
    return fmt::format("{} has thrown: {}", what, error.what());
  } catch (...) {
    return fmt::format("{} has thrown something that is not a std::exception", what);
  }
}

void agree_on_failure(World& world, const std::string& failure) try {
  together(world, [&] {
    if (!failure.empty()) fail("{}", failure);
  });
} catch (const AgreedError& error) {
  throw RecoverableError(error);
}

void Meetings::meet(std::string_view purpose, std::string_view arguments, const std::string& failure) {
  if (failure_) std::rethrow_exception(failure_);
  Checksum checksum;
  checksum.add(purpose);
  checksum.add(arguments);
  const double mark = checksum_as_double(checksum.text());
  std::array largest = {failure.empty() ? 0.0 : 1.0, mark, -mark};
  world_.max(largest);
  if (largest[0] == 0 && largest[1] == -largest[2]) return;
  const std::string message =
      largest[0] > 0 ? merge_messages(world_, failure).value_or("") : describe_mismatch(world_, purpose);
  failure_ = std::make_exception_ptr(RecoverableError(AgreedError(message, 1)));
  std::rethrow_exception(failure_);
}

void Meetings::meet_for(std::string_view purpose, std::string_view arguments, FunctionRef<void()> work) {
  if (!is_open_) fail("a run's model can do {} only inside a callback, where all the ranks call it together", purpose);
  meet(purpose, arguments);
  try {
    work();
  } catch (const AgreedError&) {
    throw;
  } catch (const std::exception&) {
    if (world_.size() > 1) failure_ = std::current_exception();
    throw;
  }
}

}  // namespace lockstep
