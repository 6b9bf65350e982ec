#include "data/example_source.h"

#include <algorithm>

namespace lockstep {

void ExampleSource::select(Range tokens, const Selection& selection, FunctionRef<int64_t(int64_t document)> length_of,
                           FunctionRef<bool(int64_t document)> survives_a_cut) {
  const Permutation draw(std::max<int64_t>(corpus_.documents(), 1), RandomKey().fold("split"));
  for (int64_t document = 0; document < corpus_.documents(); ++document) {
    if (!tokens.contains(corpus_.start_of(document))) continue;
    if (selection.held_out > 0 && (draw[document] < selection.held_out) != selection.takes_held_out) continue;
    const int64_t length = length_of(document);
    if (length < 1) continue;
    if (length > seq_length_) {
      if (too_long_.count++ == 0) too_long_.first_document = document;
      too_long_.longest = std::max(too_long_.longest, length);
      if (!selection.truncates || !survives_a_cut(document)) continue;
      ++too_long_.truncated;
    }
    documents_.push_back(document);
  }
}

}  // namespace lockstep
